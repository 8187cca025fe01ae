//! Resolves the names that an agent or a script lists to the tools that they mean.

use std::collections::{BTreeMap, BTreeSet};

use everturn_contracts::limits;
use everturn_contracts::{
    mounts::Mounts,
    tool::{SERVER_SEPARATOR, Tool, ToolRef, possible_servers},
};
use everturn_descriptor::built_in;
use everturn_processor::{Lookup, Plan, Processor};

use crate::most_direct;

/// Tools at fixed revisions, and the names that were asked for.
///
/// A tool that was not asked for is the server of a function that was, or holds a function's settings.
#[derive(Clone, Debug, Default)]
pub struct Toolbox(pub Vec<(ToolRef, Tool)>, pub(crate) BTreeSet<String>);

impl Toolbox {
    /// Rebuilds the toolbox that [`Toolbox::resolve`] made from these names.
    pub fn new<'a>(tools: Vec<(ToolRef, Tool)>, names: impl IntoIterator<Item = &'a String>) -> Self {
        Self(tools, names.into_iter().cloned().collect())
    }

    /// Finds the tools that these names mean now. A built-in tool or set counts where nothing of its name
    /// is declared, and a name that means nothing is left out.
    /// `None` means that the plan must end here, to be made again.
    pub fn resolve<'a, P: Processor>(
        plan: &mut Plan<P>,
        mounts: &Mounts,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Option<Self> {
        let (names, mut is_pending) = (Vec::from_iter(names), false);
        let tools = Self::look_up(&names, |name| declared(plan, mounts, name, &mut is_pending));
        (!is_pending).then_some(tools)
    }

    /// Resolves names as `resolve` does, but reads the declarations through `declared`.
    pub(crate) fn look_up(
        names: &[&String],
        mut declared: impl FnMut(&str) -> Option<(ToolRef, Tool)>,
    ) -> Self {
        let mut tools = Vec::new();
        for name in names {
            let own = declared(name).or_else(|| undeclared(name).filter(|_| !built_in::is_implied(name)));
            if own.is_none() {
                let member = |member| declared(member).filter(may_stand_in).or_else(|| undeclared(member));
                tools.extend(built_in::members(name).filter_map(member));
            }
            if own.as_ref().is_none_or(|(_, tool)| is_only_settings(tool)) {
                tools.extend(
                    possible_servers(name).filter_map(&mut declared).filter(|(_, it)| it.is_server()),
                );
            }
            tools.extend(own);
        }
        let mut taken = BTreeSet::new();
        tools.retain(|(source, _)| taken.insert(source.name.clone()));
        Self::new(tools, names.iter().copied())
    }

    /// Adds the settings of those servers' functions that a request can list, for their descriptions.
    /// `None` means that the plan must end here, to be made again.
    pub fn with_settings<P: Processor>(mut self, plan: &mut Plan<P>, mounts: &Mounts) -> Option<Self> {
        let (offers, mut is_pending) = (self.offers(mounts), false);
        let settings: Vec<_> = most_direct(&offers, limits::TOOLS)
            .into_iter()
            .filter(|offer| offer.served_as().is_some() && offer.settings.is_none())
            .filter_map(|offer| declared(plan, mounts, &offer.name, &mut is_pending))
            .collect();
        self.0.extend(settings);
        (!is_pending).then_some(self)
    }

    /// Returns whether the tool was asked for: by its own name, or through its set.
    pub(crate) fn names(&self, source: &ToolRef) -> bool {
        let has_member = |set: &built_in::Set| set.functions.iter().any(|member| member.name == source.name);
        self.1.contains(&source.name)
            || built_in::sets().any(|set| self.1.contains(set.name) && has_member(set))
    }

    /// Returns the MCP servers of which any function is wanted.
    pub(crate) fn servers(&self) -> impl Iterator<Item = (&ToolRef, &Tool)> {
        let is_wanted = |server: &ToolRef| {
            let prefix = format!("{}{SERVER_SEPARATOR}", server.name);
            self.names(server)
                || self.1.range(prefix.clone()..).next().is_some_and(|it| it.starts_with(&prefix))
        };
        self.0.iter().filter(move |(source, tool)| tool.is_server() && is_wanted(source)).map(|(a, b)| (a, b))
    }

    pub(crate) fn by_name(&self) -> BTreeMap<&str, &Tool> {
        self.0.iter().map(|(source, tool)| (source.name.as_str(), tool)).collect()
    }
}

/// Returns whether a declaration can only be the settings of a server's function.
pub(crate) fn is_only_settings(tool: &Tool) -> bool {
    tool.has_functions() && !tool.is_server()
}

fn declared<P: Processor>(
    plan: &mut Plan<P>,
    mounts: &Mounts,
    name: &str,
    is_pending: &mut bool,
) -> Option<(ToolRef, Tool)> {
    if let Some((revision, tool)) = mounts.tools.get(name) {
        return Some(entry(name, *revision, true, tool.clone()));
    }
    match plan.definition::<Tool>(name, None) {
        Lookup::Found(latest) => Some(entry(name, latest.number, false, latest.definition.clone())),
        Lookup::Missing => None,
        Lookup::Pending => {
            *is_pending = true;
            None
        }
    }
}

pub(crate) fn entry(name: &str, revision: u64, is_mounted: bool, tool: Tool) -> (ToolRef, Tool) {
    (ToolRef { name: name.to_owned(), revision, is_mounted }, built_in::completed(name, tool))
}

fn undeclared(name: &str) -> Option<(ToolRef, Tool)> {
    Some(entry(name, built_in::REVISION, false, built_in::tool(name)?))
}

/// Returns whether a declared tool may replace a member of a built-in set. Naming a set must not grant a project's own
/// tool that happens to have a member's name.
fn may_stand_in((source, tool): &(ToolRef, Tool)) -> bool {
    source.is_mounted || built_in::is_adjusted_by(&source.name, tool)
}
