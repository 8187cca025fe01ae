//! Checks a call before it is requested: its tool, its arguments, its address, and whether it needs approval.

use std::{collections::BTreeSet, time::Duration};

use everturn_base::{Invalid, Payload, Timestamp};
use everturn_contracts::limits;
use everturn_contracts::{
    approval::{Needed, Reason},
    calls::{Fetch, Handling, Origin, Refused, Target, ToolCall},
    conversation::Principal,
    egress::{self, Action, Address, Egress},
    guard::Guard,
    mounts::Mounts,
    recording::Recording,
    tool::{self, Kind, READ_RESULT, Tool},
    work,
};
use everturn_processor::{Fault, Includes, Lookup, Plan, Processor};
use serde_json::Value;

use crate::{Offer, Toolbox, finder::Finder, playback::play_back, read_result, schema};

const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How many names a caller is reminded of when it asks for an unknown tool.
const NAMES_SHOWN: usize = 40;

/// What the calls of one step, or of one script, have in common.
pub struct Caller<'a> {
    pub turns: &'a [u64],
    pub principal: Option<&'a Principal>,
    pub offers: &'a [Offer<'a>],
    /// The tools with an earlier call that may have acted without the caller knowing. A new call to one needs approval.
    pub doubted: &'a [&'a str],
    /// The model calls that the tasks of these calls may make between them, or why there may be no task.
    pub task_steps: Result<u32, Fault>,
    /// The agent's guards. Those on calls judge these.
    pub guards: &'a [Guard],
    /// How many more calls may run in the background. With `None`, the caller waits for every result.
    pub background_room: Option<usize>,
    /// The conversation's recording, if its calls must reach no tool.
    pub recording: Option<&'a Recording>,
}

pub struct Asking<'a> {
    pub origin: Origin,
    pub name: &'a str,
    /// The arguments as they were written, or the reason why they cannot be used.
    pub arguments: Result<&'a str, Fault>,
    /// Whether the caller has repeated this same call so often that it now needs approval, unless it is repeatable.
    pub is_repeating: bool,
}

/// Requests each call, or refuses it.
pub fn request_calls<P: Processor>(plan: &mut Plan<P>, caller: &Caller, calls: &[Asking])
where
    P::Emits: Includes<ToolCall> + Includes<Refused>,
{
    let no_rules = Egress::default();
    let rules = match plan.definition::<Egress>(egress::NAME, None) {
        Lookup::Found(latest) => &latest.definition,
        Lookup::Missing => &no_rules,
        Lookup::Pending => return,
    };
    let is_task =
        |asking: &&Asking| caller.offer(asking.name).is_ok_and(|offer| offer.tool.kind == Kind::Agent);
    let tasks = calls.iter().filter(is_task).count().max(1) as u32;
    let mut background_room = caller.background_room.unwrap_or_default();
    for asking in calls {
        let stand_in = match caller.offer(asking.name) {
            Ok(_) => None,
            Err(_) => caller.offers.iter().find_map(|offer| offer.stand_in_for(asking.name)),
        };
        let offers = stand_in.as_ref().map_or(caller.offers, std::slice::from_ref);
        let caller = Caller { offers, task_steps: caller.task_steps.clone(), ..*caller };
        // A server may have thousands of functions, so settings are looked up only for those that are called.
        let settings = match caller.offer(asking.name) {
            Ok(Offer { settings: Some(settings), .. }) => Some(*settings),
            Ok(offer) if offer.served_as().is_some() => match plan.definition::<Tool>(&offer.name, None) {
                Lookup::Found(latest) => Some(&latest.definition),
                Lookup::Missing => None,
                // The runner discards this plan, so going on only gathers the other look-ups.
                Lookup::Pending => continue,
            },
            _ => None,
        };
        let admitted = caller.admit(asking, settings, rules, tasks, plan.now()).and_then(|call| {
            let reason = format!(
                "{} calls are running in the background, which is the limit",
                limits::BACKGROUND_CALLS
            );
            let left = background_room.checked_sub(usize::from(call.handling.background));
            background_room = left.ok_or_else(|| Fault::new("too_many_calls", reason))?;
            Ok(call)
        });
        match admitted {
            Ok(call) if let Some(recording) = caller.recording => {
                let is_read_only =
                    caller.offer(asking.name).is_ok_and(|offer| offer.may_run_in_evaluation(settings));
                plan.emit(play_back(call, is_read_only, recording))
            }
            Ok(call) => plan.emit(call),
            Err(error) => {
                let tool = asking.name[..asking.name.floor_char_boundary(limits::TOOL_NAME_BYTES)].to_owned();
                plan.emit(Refused { turns: caller.turns.to_vec(), origin: asking.origin, tool, error });
            }
        }
    }
}

/// Checks the arguments that a guard or an approver has put in place of a call's, as the first were checked. Returns them
/// with the approval that they would need.
///
/// `tool` is the revision that the call's target names, if there is such a definition, and `settings` is what is declared
/// under the call's own name, if it is an MCP function.
pub fn readmit(
    call: &ToolCall,
    (tool, settings): (Option<Tool>, Option<&Tool>),
    (mounts, rules): (&Mounts, &Egress),
    written: &str,
    now: Timestamp,
) -> Result<(Payload, Option<Needed>), Fault> {
    let of_code = || matches!(call.target, Target::Agent { .. }).then(|| Tool::of_kind(Kind::Agent));
    let Some((source, tool)) = call.target.tool().zip(tool.or_else(of_code)) else {
        return Ok((check_arguments(written, &Value::Object(Default::default()))?, call.approval.clone()));
    };
    let tools = Toolbox::new(
        vec![crate::toolbox::entry(&source.name, source.revision, source.is_mounted, tool)],
        [&call.tool],
    );
    let caller = Caller {
        turns: &call.turns,
        principal: call.principal.as_ref(),
        offers: &tools.offers(mounts),
        doubted: &[],
        task_steps: Ok(1),
        guards: &[],
        background_room: None,
        recording: None,
    };
    let asking =
        Asking { origin: call.origin, name: &call.tool, arguments: Ok(written), is_repeating: false };
    let admitted = caller.admit(&asking, settings, rules, 1, now)?;
    if matches!(call.target, Target::Rest { .. }) && admitted.target != call.target {
        return Err(Fault::new("tool_not_found", "the operation has changed since it was called"));
    }
    Ok((admitted.arguments, admitted.approval))
}

impl Caller<'_> {
    fn offer(&self, name: &str) -> Result<&Offer<'_>, Fault> {
        self.offers.iter().find(|offer| offer.name == name).ok_or_else(|| {
            let names: Vec<_> =
                self.offers.iter().take(NAMES_SHOWN).map(|offer| offer.name.as_str()).collect();
            let others = match self.offers.len() - names.len() {
                _ if names.is_empty() => "none".to_owned(),
                0 => names.join(", "),
                more => format!("{}, and {more} more", names.join(", ")),
            };
            Fault::new("tool_not_found", format!("there is no such tool; the tools are: {others}"))
        })
    }

    fn admit(
        &self,
        asking: &Asking,
        settings: Option<&Tool>,
        rules: &Egress,
        tasks: u32,
        now: Timestamp,
    ) -> Result<ToolCall, Fault> {
        let call = |arguments, target, timeout: Duration| ToolCall {
            turns: self.turns.to_vec(),
            origin: asking.origin,
            tool: asking.name.to_owned(),
            arguments,
            target,
            principal: self.principal.cloned(),
            repeatable: true,
            timeout_seconds: timeout.as_secs(),
            approval: None,
            doubted: Vec::new(),
            handling: Handling::default(),
        };
        let written = asking.arguments.clone()?;
        if asking.name == READ_RESULT && matches!(asking.origin, Origin::Model { .. }) {
            let arguments = check_arguments(written, &read_result().parameters)?;
            return Ok(call(arguments, Target::ReadResult, READ_TIMEOUT));
        }
        let offer = match (self.offer(asking.name), asking.origin) {
            (Err(_), Origin::Model { .. })
                if let Some(finder) = Finder::among(self.offers)
                    && finder.find.name == asking.name =>
            {
                return Ok(call(
                    check_arguments(written, &finder.find.parameters)?,
                    finder.target(),
                    READ_TIMEOUT,
                ));
            }
            (offer, _) => offer?,
        };
        let (tool, arguments) = (&in_force(offer, settings), check_arguments(written, offer.parameters())?);
        let reason = match judge_address(offer, &arguments, rules)? {
            Action::Deny => {
                return Err(Fault::new(
                    "egress_denied",
                    "the project's egress rules do not allow this request",
                ));
            }
            _ if self.doubted.contains(&asking.name) => Some(Reason::EarlierCallUncertain),
            Action::Hold => Some(Reason::EgressRule),
            _ if asking.is_repeating && !tool.repeatable => Some(Reason::RepeatedCall),
            Action::Allow => needs_approval(tool, &arguments).then_some(Reason::Tool),
        };
        let is_guards = matches!(asking.origin, Origin::Guard { .. });
        let approval = reason.map(|reason| Needed {
            reason,
            expires_at: now + tool.approval_expiry(),
            // An end user cannot know what became of an earlier call, and egress rules are the operator's to waive.
            user_may_approve: tool.user_may_approve && reason == Reason::Tool && !is_guards,
            note: None,
        });
        Ok(ToolCall {
            // To judge is not to act, so a crash must not make a guard's call uncertain.
            repeatable: tool.repeatable || is_guards,
            handling: self.handling(asking, tool),
            approval,
            doubted: self.doubts_for(tool),
            ..call(arguments, self.target(offer, tasks)?, tool.timeout())
        })
    }

    fn handling(&self, asking: &Asking, tool: &Tool) -> Handling {
        let guards = self.guards.iter().filter(|_| asking.name != work::TAKE_MESSAGES);
        Handling {
            background: tool.background && self.background_room.is_some(),
            show_result: tool.show_result && !matches!(asking.origin, Origin::Guard { .. }),
            guards: guards
                .clone()
                .filter(|guard| guard.covers(asking.name))
                .map(|guard| guard.tool.clone())
                .collect(),
            inner_guards: guards.filter(|_| tool.kind == Kind::Script).cloned().collect(),
        }
    }

    fn doubts_for(&self, tool: &Tool) -> Vec<String> {
        let passed_on = self.doubted.iter().filter(|_| matches!(tool.kind, Kind::Script | Kind::Agent));
        passed_on.map(|name| (*name).to_owned()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn target(&self, offer: &Offer, tasks: u32) -> Result<Target, Fault> {
        let tool = offer.source.clone();
        Ok(match offer.tool.kind {
            _ if let Some(operation) = offer.operation() => {
                Target::Rest { tool, operation: Box::new(operation) }
            }
            Kind::Http => Target::Http(tool),
            Kind::Openapi => {
                return Err(Fault::new("tool_not_found", "the API's document has no such operation"));
            }
            Kind::Fetch => Target::Fetch(tool),
            Kind::Script => Target::Script(tool),
            Kind::Mcp => {
                let function = offer.served_as().unwrap_or_default().to_owned();
                Target::Mcp { server: tool, function, read_only: offer.is_read_only }
            }
            Kind::Function => {
                Target::Function { domain: offer.tool.domain.clone().unwrap_or_default(), tool }
            }
            Kind::Worker => Target::Function { domain: work::DOMAIN.to_owned(), tool },
            Kind::Agent => match self.task_steps.clone()? / tasks {
                0 => {
                    return Err(Fault::new(
                        "step_limit",
                        "this turn has too few model calls left for a task",
                    ));
                }
                steps => Target::Agent { name: offer.tool.agent.clone().unwrap_or_default(), tool, steps },
            },
        })
    }
}

/// Returns the tool's effective settings. Those declared for an MCP function take the place of its server's.
fn in_force(offer: &Offer, settings: Option<&Tool>) -> Tool {
    let mut tool = offer.tool.clone();
    tool.repeatable |= offer.is_read_only || offer.operation().is_some_and(|operation| operation.is_safe());
    tool.repeatable |= tool.read_only || settings.is_some_and(|own| own.read_only);
    if let Some(own) = settings {
        tool.repeatable |= own.repeatable;
        // Whoever asks for an approval also says who may give it.
        let decides_approval = own.approval.is_some() || own.approval_when.is_some();
        tool.user_may_approve = own.user_may_approve || (tool.user_may_approve && !decides_approval);
        if decides_approval {
            (tool.approval, tool.approval_when) = (own.approval, own.approval_when.clone());
        }
        tool.background |= own.background;
        tool.show_result |= own.show_result;
        tool.approval_expiry_seconds = own.approval_expiry_seconds.or(tool.approval_expiry_seconds);
        tool.timeout_seconds = own.timeout_seconds.or(tool.timeout_seconds);
    }
    tool
}

fn needs_approval(tool: &Tool, arguments: &Payload) -> bool {
    match &tool.approval_when {
        Some(condition) => {
            arguments.decode().map_or(true, |arguments| schema::may_pass(condition, &arguments))
        }
        None => tool.approval == Some(true),
    }
}

fn check_arguments(written: &str, parameters: &Value) -> Result<Payload, Fault> {
    let invalid = |reason: String| Fault::new("invalid_arguments", reason);
    let not_json = |error: serde_json::Error| invalid(format!("the arguments are not JSON: {error}"));
    // Models leave the arguments out for a tool that takes none.
    let written = if written.trim().is_empty() { "{}" } else { written };
    let arguments =
        Payload::from_json(written.to_owned()).and_then(|payload| payload.unambiguous()).map_err(not_json)?;
    let value: Value = arguments.decode().map_err(not_json)?;
    if !value.is_object() || depth(&value) > limits::JSON_DEPTH {
        return Err(invalid(format!(
            "the arguments must be a JSON object, {} levels deep at most",
            limits::JSON_DEPTH
        )));
    }
    schema::validate(parameters, &value).map_err(invalid)?;
    Ok(arguments)
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn judge_address(offer: &Offer, arguments: &Payload, rules: &Egress) -> Result<Action, Fault> {
    let (tool, invalid) = (offer.tool, |error: Invalid| Fault::new("invalid_arguments", error));
    if let Some(operation) = offer.operation() {
        let url = operation.fill(arguments).map_err(invalid)?.url;
        return Ok(rules.judge(&operation.method, &url, Address::Declared));
    }
    if tool.kind == Kind::Fetch {
        let fetch: Fetch = arguments.decode().map_err(|error| Fault::new("invalid_arguments", error))?;
        for (name, value) in &fetch.headers {
            tool::check_header("headers", name, value).map_err(invalid)?;
        }
        return Ok(rules.judge(
            fetch.method(),
            &tool::parse_url("url", &fetch.url).map_err(invalid)?,
            Address::Chosen,
        ));
    }
    match &tool.url {
        Some(url) => {
            Ok(rules.judge("POST", &tool::parse_url("url", url).map_err(invalid)?, Address::Declared))
        }
        None => Ok(Action::Allow),
    }
}
