//! The tools that Everturn's own domains host. An agent gets them by name, with no declaration.
//!
//! A call to one has [`Target::Function`](everturn_contracts::calls::Target::Function), and its `tool` is the
//! function's name.

use everturn_contracts::tool::{Kind, Tool};
use serde_json::Value;

/// What a [`ToolRef`](everturn_contracts::tool::ToolRef) has in place of a revision. No event has this offset.
pub const REVISION: u64 = 0;

/// Returns the sets of every domain that this program knows.
pub fn sets() -> impl Iterator<Item = &'static Set> {
    crate::Descriptor::all().iter().flat_map(|descriptor| descriptor.tool_sets)
}

/// A group of built-in tools. An agent may name the whole set, or single functions. A set with one function may have
/// the same name as that function.
pub struct Set {
    pub name: &'static str,
    pub domain: &'static str,
    /// Whether calls need approval, unless a declaration says otherwise.
    pub needs_approval: bool,
    pub functions: &'static [BuiltIn],
}

pub struct BuiltIn {
    pub name: &'static str,
    pub description: &'static str,
    /// The JSON Schema of its arguments.
    pub parameters: fn() -> Value,
    pub repeatable: bool,
}

/// Returns the names of the functions in the set of this name, if there is one.
pub fn members(name: &str) -> impl Iterator<Item = &'static str> {
    sets().filter(move |set| set.name == name).flat_map(|set| set.functions).map(|function| function.name)
}

/// Returns the built-in function of this name, as if it had been declared as a tool.
pub fn tool(name: &str) -> Option<Tool> {
    let (set, _) = find(name)?;
    Some(completed(name, Tool { domain: Some(set.domain.to_owned()), ..Tool::of_kind(Kind::Function) }))
}

/// Returns whether a built-in function comes only with an agent's sources, so that naming it grants nothing.
pub fn is_implied(name: &str) -> bool {
    find(name).is_some_and(|(set, _)| everturn_contracts::sources::is_implied(set.name))
}

/// Returns whether a declaration only changes the settings of a built-in tool, such as `approval`.
pub fn is_adjusted_by(name: &str, declared: &Tool) -> bool {
    find(name).is_some_and(|(set, _)| declared.domain.as_deref() == Some(set.domain))
}

/// Fills in what a declaration of a built-in tool's settings leaves out. Any other tool stays as it is.
pub fn completed(name: &str, mut tool: Tool) -> Tool {
    if let Some((set, function)) = find(name).filter(|_| is_adjusted_by(name, &tool)) {
        tool.description.get_or_insert_with(|| function.description.to_owned());
        tool.parameters.get_or_insert_with(function.parameters);
        tool.repeatable = function.repeatable;
        tool.approval.get_or_insert(set.needs_approval);
    }
    tool
}

fn find(name: &str) -> Option<(&'static Set, &'static BuiltIn)> {
    sets().find_map(|set| Some((set, set.functions.iter().find(|function| function.name == name)?)))
}
