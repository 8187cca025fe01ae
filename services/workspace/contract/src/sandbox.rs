//! The life of a conversation's sandbox, and the tool that runs a command in it.

use std::collections::BTreeMap;

use crate::limits;
use everturn_base::{Invalid, Recorded, Reducer, Skip, event, events};
use everturn_descriptor::built_in::{BuiltIn, Set};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub const EXEC: &str = "exec";

pub const TOOLS: Set = Set {
    name: EXEC,
    domain: crate::workspace::DOMAIN,
    needs_approval: false,
    functions: &[BuiltIn {
        name: EXEC,
        description: "Runs a shell command in a sandbox with no network, in /workspace, which holds this \
            conversation's files. What it changes there is saved when it ends, and whatever it left running \
            is stopped.",
        parameters: || {
            let seconds = format!("The default is {}", limits::COMMAND_TIME.as_secs());
            let properties = json!({
                "command": {"type": "string", "minLength": 1, "description": "For /bin/sh"},
                "timeout_seconds": {"type": "integer", "minimum": 1, "description": seconds},
            });
            json!({"type": "object", "properties": properties, "required": ["command"], "additionalProperties": false})
        },
        repeatable: false,
    }],
};

/// The sandbox was created, by its first command or by the first setting of its variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Created {}
event!(Created = "sandbox/created");

/// A worker has started the sandbox and loaded its files, for this command and later ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    pub call: u64,
}
event!(Started = "sandbox/started");

/// The sandbox has stopped, and whatever it held outside the workspace is gone. The next command starts it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stopped {
    pub reason: StopReason,
}
event!(Stopped = "sandbox/stopped");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Idle,
    /// A command found the sandbox gone, because it broke, its worker changed, or it was stopped to make room for
    /// another.
    Lost,
}

/// The sandbox is stopped, and its variables are forgotten. The files stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Destroyed {}
event!(Destroyed = "sandbox/destroyed");

/// Merges into the variables that commands get, and `null` unsets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VariablesPatched {
    pub variables: BTreeMap<String, Option<String>>,
}
event!(VariablesPatched = "sandbox/variables-patched");

events! {
    pub enum SandboxEvent {
        Created(Created),
        Started(Started),
        Stopped(Stopped),
        Destroyed(Destroyed),
        Patched(VariablesPatched),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub exists: bool,
    /// The offset of the sandbox's `Started` event, while it is running.
    pub started: Option<u64>,
    pub variables: BTreeMap<String, String>,
}

impl Reducer for Sandbox {
    type Consumes = SandboxEvent;

    fn reduce(&mut self, recorded: &Recorded<SandboxEvent>) -> Result<(), Skip> {
        self.apply(recorded.offset, &recorded.event)
    }
}

impl Sandbox {
    pub fn apply(&mut self, offset: u64, event: &SandboxEvent) -> Result<(), Skip> {
        match event {
            SandboxEvent::Created(_) => {}
            SandboxEvent::Started(_) => self.started = Some(offset),
            SandboxEvent::Stopped(_) => self.started = None,
            SandboxEvent::Destroyed(_) => *self = Self::default(),
            SandboxEvent::Patched(patch) => {
                self.variables = self.patched(patch).map_err(|invalid| Skip::because(invalid.to_string()))?;
            }
        }
        self.exists |= !matches!(event, SandboxEvent::Stopped(_) | SandboxEvent::Destroyed(_));
        Ok(())
    }

    /// Returns the variables as they would be after a patch.
    pub fn patched(&self, patch: &VariablesPatched) -> Result<BTreeMap<String, String>, Invalid> {
        let mut variables = self.variables.clone();
        for (name, value) in &patch.variables {
            check_variable(name, value.as_deref().unwrap_or_default())?;
            match value {
                Some(value) => variables.insert(name.clone(), value.clone()),
                None => variables.remove(name),
            };
        }
        let bytes: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > limits::VARIABLES_BYTES {
            let reason = format!("would take {bytes} bytes, and the limit is {}", limits::VARIABLES_BYTES);
            return Err(Invalid::new("variables", reason));
        }
        Ok(variables)
    }
}

fn check_variable(name: &str, value: &str) -> Result<(), Invalid> {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let reason = if !is_name {
        "must be named with letters, digits and `_`, and not begin with a digit"
    } else if value.contains('\0') {
        "must not hold a NUL"
    } else if value.contains("{{secret:") {
        "cannot hold a secret, since a command could show it to the model"
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("variables.{name}"), reason))
}
