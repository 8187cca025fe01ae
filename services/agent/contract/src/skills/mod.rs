//! Skills, in the Agent Skills format. A skill is a directory with a `SKILL.md`, whose name and description are in the
//! system prompt, and whose text the model reads when it needs it. `docs/guides/skills.md` is the manual.

mod cache;
mod folder;
mod front_matter;

use everturn_base::obligation::Fault;
use everturn_contracts::sources::SKILL_TOOLS;
use everturn_descriptor::{
    api::Code,
    built_in::{BuiltIn, Set},
};
use everturn_journal::{Journal, Result};
use everturn_workspace_contract::workspace;
use futures::future::try_join_all;
use serde_json::json;

use crate::limits;

pub const READ: &str = "read_skill";
/// The code of a warning about a skill that is left out.
const INVALID: &str = "skill_invalid";
/// Every reply stores its warnings, so only this many problems are spelt out.
const PROBLEMS_SHOWN: usize = 8;

pub const TOOLS: Set = Set {
    name: SKILL_TOOLS,
    domain: "agent",
    needs_approval: false,
    functions: &[BuiltIn {
        name: READ,
        description: "Reads a skill's instructions, or another of its files. A long text comes in pieces.",
        parameters: || {
            let properties = json!({
                "name": {"type": "string", "description": "The skill's name"},
                "path": {"type": "string", "description": "Another of its files, from the skill's directory"},
                "from": {"type": "integer", "minimum": 0, "description": "The first byte to read"},
            });
            json!({"type": "object", "properties": properties, "required": ["name"], "additionalProperties": false})
        },
        repeatable: true,
    }],
};

#[derive(Clone, Debug, PartialEq)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub folder: String,
    /// Its directory's path in the folder. It is empty for a skill at the folder's top.
    pub directory: String,
    /// The path of its `SKILL.md` in the folder.
    pub path: String,
}

/// A `SKILL.md` that is left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub folder: String,
    /// The file's path in the folder.
    pub path: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skills {
    pub skills: Vec<Skill>,
    pub problems: Vec<Problem>,
    /// The folders that do not exist.
    pub missing: Vec<String>,
}

/// Returns the skills in these folders, in the folders' order and then by path. Of two with one name, the earlier
/// counts. A folder that has not changed since the last call costs one request.
pub async fn list(journal: &Journal, project: &str, folders: &[String]) -> Result<Skills> {
    let mut streams = Vec::new();
    for name in folders {
        streams.push(journal.stream(&workspace::folder(project, name)?));
    }
    let (mut all, mut room) = (Skills::default(), limits::SKILL_LIST_BYTES);
    for of_folder in try_join_all(streams.iter().map(cache::skills_in)).await? {
        all.missing.extend_from_slice(&of_folder.missing);
        all.problems.extend_from_slice(&of_folder.problems);
        for skill in &of_folder.skills {
            let earlier = all.skills.iter().find(|earlier| earlier.name == skill.name);
            let reason = match (earlier, room.checked_sub(skill.entry().len())) {
                (Some(Skill { folder, path, .. }), _) => format!("{folder}/{path} has the same name"),
                (None, None) => {
                    format!("the list of skills would be over {} bytes", limits::SKILL_LIST_BYTES)
                }
                (None, Some(left)) => {
                    room = left;
                    all.skills.push(skill.clone());
                    continue;
                }
            };
            all.problems.push(Problem { folder: skill.folder.clone(), path: skill.path.clone(), reason });
        }
    }
    Ok(all)
}

/// Returns the text that lists these skills in a system prompt.
pub fn instructions(skills: &[Skill]) -> Option<String> {
    let entries: String = skills.iter().map(Skill::entry).collect();
    (!skills.is_empty()).then(|| {
        format!(
            "You have the skills below. When a task fits one's description, first call {READ} with its name, and \
             then follow what it says.\n<available_skills>\n{entries}</available_skills>"
        )
    })
}

/// Returns the warning that an agent names a folder which does not exist.
pub(crate) fn no_such_folder(name: &str) -> Fault {
    Fault::new(Code::FOLDER_NOT_FOUND.name, format!("There is no folder named {name}."))
}

impl Skill {
    /// Returns its line in the list. A valid name needs no escaping.
    fn entry(&self) -> String {
        let description = self.description.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        format!("<skill><name>{}</name><description>{description}</description></skill>\n", self.name)
    }
}

impl Skills {
    /// Returns the problems as the warnings of a turn or of a declaration.
    pub fn warnings(&self) -> Vec<Fault> {
        let mut warnings = Vec::from_iter(self.missing.iter().map(|name| no_such_folder(name)));
        for Problem { folder, path, reason } in self.problems.iter().take(PROBLEMS_SHOWN) {
            warnings.push(Fault::new(INVALID, format!("The skill {folder}/{path} is left out: {reason}")));
        }
        if let more @ 1.. = self.problems.len().saturating_sub(PROBLEMS_SHOWN) {
            warnings.push(Fault::new(INVALID, format!("More skills are left out: {more}.")));
        }
        warnings
    }
}
