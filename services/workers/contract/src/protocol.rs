//! What a worker sends and gets under a lease. The manual's page on the worker protocol explains each message.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{Invalid, Payload, check_id, obligation::Fault};
use everturn_contracts::{
    conversation::Principal,
    is_false,
    limits::TOOL_ERROR_BYTES,
    model::{ModelName, Usage},
    turns::{Status, TurnError},
    work::{SavedHistory, StepKind},
};
use everturn_descriptor::api::{Code, Problem};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::limits;

/// The key of the one step of a call's lease.
pub const CALL_KEY: &str = "call";

/// Refuses a worker that speaks another version of the protocol.
pub fn check_version(protocol: u32) -> Result<(), Problem> {
    let remedy = match protocol {
        limits::PROTOCOL => return Ok(()),
        newer if newer > limits::PROTOCOL => "upgrade Everturn, or install an older SDK",
        _ => "upgrade the SDK",
    };
    let detail = format!(
        "the worker speaks protocol {protocol} and this installation speaks {}; {remedy}",
        limits::PROTOCOL
    );
    Err(Problem::new(Code::WORKER_INCOMPATIBLE, detail).field("protocol"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkKind {
    Turn,
    Call,
}

/// A new lease, with all that its worker needs to begin.
#[derive(Debug, Serialize, ToSchema)]
pub struct Granted {
    pub id: String,
    pub epoch: u64,
    pub kind: WorkKind,
    /// The agent or the tool.
    pub name: String,
    pub conversation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The largest result that a step may have, as JSON.
    pub result_bytes: usize,
    /// A call's arguments, after any change by a guard or an approver.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Payload>,
    /// A turn's message.
    pub text: String,
    pub files: Vec<GrantedFile>,
    /// The sender's instructions, and then the conversation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The conversation's time zone, as an IANA name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(flatten)]
    pub sources: GrantedSources,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub response_schema: Option<Value>,
    #[schema(value_type = Vec<PastTurn>)]
    pub history: Vec<Arc<PastTurn>>,
    /// What another agent said and did in this turn, before it handed the turn over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<PastTurn>)]
    pub handoff: Option<Arc<PastTurn>>,
    /// For each agent that this one may hand the conversation to, the tool that does so.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false)]
    pub handoffs: BTreeMap<String, String>,
    /// The agent has guards on its calls, so each function that a model chooses must be a `tool` step.
    #[serde(skip_serializing_if = "is_false")]
    #[schema(required = false)]
    pub has_call_guards: bool,
    /// The keys of the steps that earlier leases of the turn began.
    pub steps: Vec<String>,
}

/// What a turn has from its agent's knowledge, memory and skills.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct GrantedSources {
    /// The lines of the user's memory that belong in a prompt. It is absent if the turn may use no memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Vec<String>>,
    /// A text that shows those lines to a model as data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_note: Option<String>,
    pub skills: Vec<GrantedSkill>,
    /// A text for the system prompt that lists the skills.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill_instructions: Option<String>,
    /// The built-in tools to offer a model: those of the sources, `ask_user` and the handoffs. A step of the kind `call`
    /// reaches them.
    pub tools: Vec<GrantedTool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct GrantedSkill {
    pub name: String,
    pub description: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct GrantedTool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    #[schema(value_type = Object)]
    pub parameters: Value,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct GrantedFile {
    pub name: String,
    pub media_type: String,
    pub bytes: u64,
}

/// An earlier turn of the conversation, whoever answered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PastTurn {
    pub text: String,
    pub reply: String,
    pub status: Status,
    /// The agent that answered it, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The person who wrote the reply in the agent's place, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
    /// The name of the form that `items` have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Value>)]
    pub items: Vec<Payload>,
    /// The calls that it made. If it saved items, these are only the calls that have been uncertain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<PastCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = PastPerson)]
pub struct Person {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PastCall {
    pub id: String,
    pub name: String,
    /// The arguments, or an empty object if they are long.
    #[schema(value_type = Object)]
    pub arguments: Payload,
    pub status: everturn_contracts::calls::CallStatus,
    /// The beginning of its result or its error.
    pub result: String,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StepBatch)]
pub struct Batch {
    #[serde(default)]
    pub finish: Vec<Finish>,
    #[serde(default)]
    pub begin: Vec<Begin>,
    /// The paths of streams under `app/checkpoints/` that are to be removed with the conversation.
    #[serde(default)]
    pub dependents: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StepBegin)]
pub struct Begin {
    pub key: String,
    pub kind: StepKind,
    #[serde(default)]
    pub name: String,
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Payload>,
    #[serde(default)]
    pub repeatable: bool,
    #[serde(default)]
    pub approval: bool,
    #[serde(default)]
    pub user_may_approve: bool,
    /// The code will use the `arguments` of the answer, if it has any. Otherwise a change to them fails the step.
    #[serde(default)]
    pub editable: bool,
    /// The key of the `take_messages` step that is to come first if a steering message waits. The answer then has the
    /// error `steered`, and nothing is recorded.
    pub steering_key: Option<String>,
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StepFinish)]
pub struct Finish {
    pub key: String,
    #[serde(default)]
    #[schema(value_type = Option<Value>)]
    pub result: Payload,
    pub error: Option<TurnError>,
    /// The step failed, and may have happened all the same.
    #[serde(default)]
    pub uncertain: bool,
    pub text: Option<String>,
    pub usage: Option<Usage>,
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    Run,
    Done,
    Wait,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = StepAnswer)]
pub struct Answer {
    pub key: String,
    pub status: StepStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// A person approved the step.
    #[serde(skip_serializing_if = "is_false")]
    #[schema(required = false)]
    pub approved: bool,
    /// A guard or an approver has put these in place of the step's arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub result: Option<Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// The step may have happened, despite its error.
    #[serde(skip_serializing_if = "is_false")]
    #[schema(required = false)]
    pub uncertain: bool,
    /// The outcome is a person's word, and not what the step returned.
    #[serde(skip_serializing_if = "is_false")]
    #[schema(required = false)]
    pub resolved: bool,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StepWait)]
pub struct Waiting {
    pub keys: Vec<String>,
    /// Nothing else of the turn is running, so the worker can drop it.
    #[serde(default)]
    pub may_park: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitStatus {
    Ready,
    Pending,
    Parked,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = StepWaitAnswer)]
pub struct Waited {
    pub status: WaitStatus,
    /// The steps to begin again.
    pub keys: Vec<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = LeaseEnding)]
pub struct Ending {
    #[serde(default)]
    pub finish: Vec<Finish>,
    pub text: Option<String>,
    #[schema(value_type = Option<Value>)]
    pub output: Option<Payload>,
    pub error: Option<TurnError>,
    pub history: Option<SavedHistory>,
    /// Gives the turn to another worker.
    #[serde(default)]
    pub release: bool,
}

impl Answer {
    pub(crate) fn new(key: &str, status: StepStatus) -> Self {
        Self {
            key: key.to_owned(),
            status,
            idempotency_key: None,
            approved: false,
            arguments: None,
            result: None,
            error: None,
            uncertain: false,
            resolved: false,
        }
    }
}

impl Finish {
    /// Returns the model that its usage is of. A framework names models as it likes, and a step that has run must not
    /// be refused for that.
    pub fn model(&self) -> ModelName {
        let unknown = || ModelName::Hosted { provider: "worker".to_owned(), name: "unknown".to_owned() };
        let parse = |name: &str| name.parse().or_else(|_| format!("worker/{name}").parse()).ok();
        self.model.as_deref().and_then(parse).unwrap_or_else(unknown)
    }
}

impl Batch {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        check_count("finish", self.finish.len())?;
        check_count("begin", self.begin.len())?;
        check_count("dependents", self.dependents.len())?;
        self.begin.iter().enumerate().try_for_each(|(index, begin)| {
            if begin.key.is_empty() || begin.key.len() > limits::STEP_KEY_BYTES {
                let reason = format!("must have 1 to {} bytes", limits::STEP_KEY_BYTES);
                return Err(Invalid::new(format!("begin[{index}].key"), reason));
            }
            if self.begin[..index].iter().any(|earlier| earlier.key == begin.key) {
                return Err(Invalid::new(
                    format!("begin[{index}].key"),
                    "is also the key of an earlier begin",
                ));
            }
            Ok(())
        })
    }
}

pub(crate) fn check_count(field: &str, count: usize) -> Result<(), Invalid> {
    if count > limits::REQUEST_STEPS {
        return Err(Invalid::new(field, format!("may have {} items at most", limits::REQUEST_STEPS)));
    }
    Ok(())
}

impl Begin {
    /// Finds what is wrong with a turn's step. That fails only the step, so the rest of its request is not lost.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if !self.name.is_empty() || !matches!(self.kind, StepKind::Model | StepKind::Sleep) {
            check_id("name", &self.name)?;
        }
        let arguments = self.arguments.as_ref().map_or("{}", Payload::json);
        if !arguments.starts_with('{') || self.arguments().is_none() {
            return Err(Invalid::new("arguments", "must be a JSON object that is not nested too deeply"));
        }
        if arguments.len() > limits::STEP_RESULT_BYTES {
            let reason =
                format!("are larger than {} bytes; pass a reference to the data", limits::STEP_RESULT_BYTES);
            return Err(Invalid::new("arguments", reason));
        }
        if (self.seconds.is_some() || self.kind == StepKind::Sleep) && self.length().is_none() {
            return Err(Invalid::new(
                "seconds",
                format!("must be {} at most", limits::LONGEST_SLEEP.as_secs()),
            ));
        }
        Ok(())
    }

    /// Returns the arguments in a form that can be read in only one way.
    pub(crate) fn arguments(&self) -> Option<Payload> {
        match &self.arguments {
            Some(arguments) => arguments.unambiguous().ok(),
            None => Payload::from_json("{}".to_owned()).ok(),
        }
    }

    /// Returns the length of a wait. A negative one has passed already.
    pub(crate) fn length(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?.max(0.0)).ok().filter(|it| *it <= limits::LONGEST_SLEEP)
    }
}

/// Turns a worker's error into a fault. It is cut to size and never refused, because its step has run already.
pub(crate) fn fault(error: &TurnError) -> Fault {
    let code = if check_id("code", &error.code).is_ok() { &error.code } else { "error" };
    Fault::new(code, clipped(&error.message, TOOL_ERROR_BYTES))
}

pub(crate) fn clipped(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
