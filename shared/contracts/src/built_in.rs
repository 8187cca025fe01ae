//! The tools that Everturn's own domains host. An agent gets them by name, with no declaration.
//!
//! A call to one has [`Target::Function`](crate::calls::Target::Function), and its `tool` is the function's name.

use serde_json::Value;

use crate::tool::{Kind, Tool};

/// What a [`ToolRef`](crate::tool::ToolRef) has in place of a revision. No event has this offset.
pub const REVISION: u64 = 0;

pub const SETS: &[Set] = &[
    // A line for each.
    crate::notification::TOOLS,
    crate::schedule::TOOLS,
    crate::workspace::TOOLS,
    crate::sandbox::TOOLS,
    crate::repository::TOOLS,
];

/// An agent names a whole set, or single functions. A set of one may share its function's name.
pub struct Set {
    pub name: &'static str,
    pub domain: &'static str,
    /// Unless a declaration says otherwise.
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

/// The names of the functions in the set of this name, if there is one.
pub fn members(name: &str) -> impl Iterator<Item = &'static str> {
    SETS.iter()
        .filter(move |set| set.name == name)
        .flat_map(|set| set.functions)
        .map(|function| function.name)
}

/// The function of this name, as if it had been declared.
pub fn tool(name: &str) -> Option<Tool> {
    let (set, _) = find(name)?;
    Some(completed(name, Tool { domain: Some(set.domain.to_owned()), ..Tool::of_kind(Kind::Function) }))
}

/// Whether a declaration only changes the settings of a built-in tool, such as `approval`.
pub fn is_adjusted_by(name: &str, declared: &Tool) -> bool {
    find(name).is_some_and(|(set, _)| declared.domain.as_deref() == Some(set.domain))
}

/// Fills in what such a declaration leaves out. Any other tool stays as it is.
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
    SETS.iter().find_map(|set| Some((set, set.functions.iter().find(|function| function.name == name)?)))
}
