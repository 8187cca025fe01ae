//! What a turn may draw on beside its own history.

use everturn_base::{Invalid, check_id};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{agent::Agent, is_false, limits};

/// The names of the sets of tools that come with sources. No declared tool can have such a name, so none is granted
/// in their place.
pub const SEARCH_TOOLS: &str = "(search)";
pub const MEMORY_TOOLS: &str = "(memory)";
pub const SKILL_TOOLS: &str = "(skills)";
/// The name of the set of tools that only the runtime and agents' code call. No agent can name them.
pub const RUNTIME_TOOLS: &str = "(runtime)";

/// The folders and the memory that a turn may use. The agent domain records them when it begins the turn, and
/// every tool obeys that record, whatever the model asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sources {
    /// The folders that it may search, including those of the turn that handed it a task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knowledge: Vec<String>,
    /// The folders that hold its skills.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// Its agent has memory, and the conversation is one person's.
    #[serde(default, skip_serializing_if = "is_false")]
    pub memory: bool,
}

impl Sources {
    /// Returns an agent's sources in a conversation. `inherited` is the knowledge that came with a task.
    pub fn of(agent: &Agent, inherited: &[String], is_private: bool) -> Self {
        let mut knowledge = agent.knowledge.clone();
        knowledge.extend(inherited.iter().filter(|folder| !agent.knowledge.contains(folder)).cloned());
        Self { knowledge, skills: agent.skills.clone(), memory: agent.memory && is_private }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the folders that are mounted for the turn.
    pub fn folders(&self) -> impl Iterator<Item = &String> {
        self.knowledge.iter().chain(&self.skills)
    }

    /// Returns the names of the sets of tools that these sources come with.
    pub fn tool_sets(&self) -> Vec<String> {
        let sets = [
            (SEARCH_TOOLS, self.memory || !self.knowledge.is_empty()),
            (MEMORY_TOOLS, self.memory),
            (SKILL_TOOLS, !self.skills.is_empty()),
        ];
        sets.into_iter().filter(|(_, is_offered)| *is_offered).map(|(name, _)| name.to_owned()).collect()
    }
}

/// Returns whether a set of tools comes only with sources, so that an agent cannot name its members.
pub fn is_implied(set: &str) -> bool {
    [SEARCH_TOOLS, MEMORY_TOOLS, SKILL_TOOLS, RUNTIME_TOOLS].contains(&set)
}

/// Checks the folders that an agent names in one field.
pub(crate) fn check_folders(field: &str, folders: &[String]) -> Result<(), Invalid> {
    if folders.len() > limits::AGENT_FOLDERS {
        return Err(Invalid::new(field, format!("may name {} folders at most", limits::AGENT_FOLDERS)));
    }
    for (index, folder) in folders.iter().enumerate() {
        let field = format!("{field}[{index}]");
        check_id(&field, folder)?;
        if folders[..index].contains(folder) {
            return Err(Invalid::new(field, format!("names {folder} again")));
        }
    }
    Ok(())
}
