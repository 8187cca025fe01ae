//! Describes what is wrong with a list of tools. A turn, the API's answer to a declaration and `everturn doctor` all
//! use these warnings.

use std::collections::BTreeSet;

use everturn_contracts::{
    mounts::Mounts,
    tool::{SERVER_SEPARATOR, Tool, ToolRef, possible_servers},
    turns::TurnError,
};
use everturn_descriptor::built_in;
use everturn_processor::Fault;

use crate::{Toolbox, listings::listed, served_name, toolbox::is_only_settings};

/// The code of a warning that an MCP server cannot be listed.
pub const UNAVAILABLE: &str = "tool_unavailable";
/// The code of a warning that a name means no tool.
pub const NOT_FOUND: &str = "tool_not_found";
/// The code of a warning that one of a server's functions cannot be offered.
pub const LEFT_OUT: &str = "function_left_out";

/// The most warnings with one code. Every model call records its warnings, so there must not be thousands.
const MOST_OF_A_KIND: usize = 20;

/// What is known of one MCP server.
pub(crate) enum Known<'a> {
    /// The names by which its functions are called, and the reasons for any that are left out.
    Functions(Vec<String>, &'a [String]),
    Unavailable(String),
    Nothing,
}

impl Toolbox {
    /// Returns the warnings about these tools, according to what a conversation's MCP servers have listed.
    pub fn warnings(&self, mounts: &Mounts) -> Vec<Fault> {
        self.warnings_by(|server| {
            let listed = listed(mounts, server).filter(|listed| !listed.described.lacks_account);
            let Some(listed) = listed else { return Known::Nothing };
            match listed.outcome.as_deref().and_then(TurnError::of) {
                Some(error) => Known::Unavailable(error.message),
                None => {
                    let names = listed.functions().iter().map(|it| served_name(&server.name, &it.name));
                    Known::Functions(names.collect(), &listed.described.left_out)
                }
            }
        })
    }

    pub(crate) fn warnings_by<'a>(&self, known: impl Fn(&ToolRef) -> Known<'a>) -> Vec<Fault> {
        let (mut unavailable, mut left_out) = (Vec::new(), Vec::new());
        let (mut functions, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
        for (server, tool) in self.servers() {
            let (name, noun) = (server.name.as_str(), tool.server_noun());
            match known(server) {
                Known::Functions(names, reasons) => {
                    functions.extend(names);
                    let reasons = reasons.iter().filter(|_| self.names(server));
                    left_out.extend(reasons.map(|reason| format!("The {noun} {name}: {reason}")));
                    continue;
                }
                Known::Unavailable(why) => {
                    unavailable.push(format!("The tools of {name} are unavailable: {why}"))
                }
                Known::Nothing => {}
            }
            unlisted.insert(name);
        }
        let tools = self.by_name();
        let is_unknown = |name: &&String| {
            tools.get(name.as_str()).is_none_or(|tool| is_only_settings(tool))
                && built_in::members(name).next().is_none()
                && !functions.contains(*name)
                && !possible_servers(name).any(|server| unlisted.contains(server))
        };
        let explain = |name: &String| {
            let is_server = |name: &&str| tools.get(name).copied().is_some_and(Tool::is_server);
            match possible_servers(name).find(is_server) {
                Some(server) => {
                    let function = &name[server.len() + SERVER_SEPARATOR.len()..];
                    let noun = tools[server].server_noun();
                    format!("There is no tool named {name}: the {noun} {server} has no function {function}.")
                }
                None if let Some(settings) = tools.get(name.as_str()) => {
                    let noun = settings.server_noun();
                    format!("There is no tool named {name}: it has settings, but its {noun} is not declared.")
                }
                None if built_in::is_implied(name) => {
                    format!(
                        "Leave {name} out of `tools`: it comes only with `knowledge`, `memory` or `skills`."
                    )
                }
                None => format!("There is no tool named {name}."),
            }
        };
        let unknown = self.1.iter().filter(is_unknown).map(explain).collect();
        [bounded(UNAVAILABLE, unavailable), bounded(NOT_FOUND, unknown), bounded(LEFT_OUT, left_out)].concat()
    }
}

fn bounded(code: &str, messages: Vec<String>) -> Vec<Fault> {
    let more = messages.len().saturating_sub(MOST_OF_A_KIND);
    let rest = (more > 0).then(|| format!("There are {more} more warnings like these."));
    messages.into_iter().take(MOST_OF_A_KIND).chain(rest).map(|message| Fault::new(code, message)).collect()
}
