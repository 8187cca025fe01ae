//! Guards: tools that judge a message, a call or a reply before it takes effect.

use everturn_base::{Invalid, Payload, event, obligation::Fault};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{approval::Needed, limits, tool};

/// The code of a turn or a call that a guard has blocked.
pub const BLOCKED: &str = "guard_blocked";
/// The code of a turn or a call that was blocked because a guard gave no verdict.
pub const FAILED: &str = "guard_failed";
/// The name of the call whose approval is a person's review of a message or a reply.
pub const REVIEW: &str = "review_text";

/// One of an agent's guards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Guard {
    /// The tool that judges.
    pub tool: String,
    pub on: Subject,
    /// The tools whose calls it judges. An MCP server's name stands for all its functions. The default is all tools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
}

/// What a guard judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = GuardSubject)]
pub enum Subject {
    /// A message, before the agent sees it.
    Message,
    /// A call, before it is made.
    Call,
    /// What the agent says, before the user sees it.
    Reply,
}

impl Guard {
    /// Returns whether it judges the calls to this tool.
    pub fn covers(&self, name: &str) -> bool {
        let is_meant =
            |listed: &String| listed == name || tool::possible_servers(name).any(|server| server == listed);
        self.on == Subject::Call && (self.tools.is_empty() || self.tools.iter().any(is_meant))
    }
}

pub(crate) fn check(guards: &[Guard]) -> Result<(), Invalid> {
    if guards.len() > limits::GUARDS {
        return Err(Invalid::new("guards", format!("may be {} at most", limits::GUARDS)));
    }
    for (index, guard) in guards.iter().enumerate() {
        tool::check_name(&format!("guards[{index}].tool"), &guard.tool)?;
        let field = format!("guards[{index}].tools");
        if guard.on != Subject::Call && !guard.tools.is_empty() {
            return Err(Invalid::new(field, "applies only to a guard that is `on` a `call`"));
        }
        tool::check_names(&field, &guard.tools)?;
    }
    Ok(())
}

/// The guards have judged a message, or a reply that was held back for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TextJudged {
    /// The offset of the message, or of the event that ended the reply.
    pub subject: u64,
    pub ruling: Ruling,
}
event!(TextJudged = "guard/text-judged");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Allowed,
    /// This text takes its place.
    Rewritten {
        text: String,
    },
    /// Its turn fails, and the user is shown `text`.
    Blocked {
        error: Fault,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        text: String,
    },
}

/// The guards have let a call pass. One that they block is settled as failed instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallPassed {
    pub call: u64,
    /// These take the place of the call's arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Payload>,
    /// The approval that the call still needs, whether a guard or its request asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Needed>,
}
event!(CallPassed = "guard/call-passed");
