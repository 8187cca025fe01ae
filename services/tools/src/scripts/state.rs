//! Each open script's record: the calls that it has made, and the order in which they ended.

use std::collections::BTreeMap;

use everturn_contracts::{
    calls::{CallEvent, HostEvent, Origin, Refused, Target, ToolCall, ToolResult},
    mounts::Mounts,
};
use everturn_sdk::{Fault, Outcome, Recorded, Reducer, Settled, Skip, Timestamp, events, host, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const SUMMARY_BYTES: usize = 120;

/// One run of a script's code, from its start to where it must wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Step {
    /// The offset of the script's call.
    pub script: u64,
    /// How many of its calls have ended.
    pub results: usize,
}
obligation!(Step = "script/step" => Progress);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    Waiting(Wanted),
    Returned(ToolResult),
}

/// The calls that a step added, and the tools that they may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Wanted {
    pub calls: Vec<Invocation>,
    pub capabilities: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Invocation {
    pub tool: String,
    pub arguments: String,
}

impl Invocation {
    pub fn digest(&self) -> String {
        hex::encode(&Sha256::digest(format!("{} {}", self.tool, self.arguments))[..8])
    }
}

events! {
    pub(crate) enum ScriptEvent { Host(host::Event), Step(Step), Stepped(Settled<Step>) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub host: host::State,
    pub mounts: Mounts,
    pub runs: BTreeMap<u64, Run>,
    /// The script of each open step.
    pub steps: BTreeMap<u64, u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub requested_at: Timestamp,
    pub calls: Vec<CallRecord>,
    /// Each ended call's index, and the offset of its settlement or refusal. Every step sees this order.
    pub ended: Vec<(usize, u64)>,
    /// How many results the latest step was given.
    pub seen: Option<usize>,
    /// The newest of `calls`, until they have been requested.
    pub wanted: Option<Wanted>,
    /// The tools with an uncertain call, in the script or in its caller. A script is never told that one was
    /// resolved.
    pub doubted: Vec<String>,
    pub verdict: Option<Result<ToolResult, Fault>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    pub tool: String,
    pub digest: String,
    pub summary: Option<String>,
}

/// Returns what a script is told of a call that has ended.
pub(crate) fn result_of(event: CallEvent) -> Option<Result<ToolResult, Fault>> {
    Some(match event {
        CallEvent::Refused(refused) => Err(refused.error),
        CallEvent::Settled(settled) => flatten(settled.outcome),
        _ => return None,
    })
}

fn flatten<T>(outcome: Outcome<T>) -> Result<T, Fault> {
    match outcome {
        Outcome::Succeeded(output) => Ok(output),
        Outcome::Failed(fault) => Err(fault),
        Outcome::Cancelled { .. } => Err(Fault::new("cancelled", "it was cancelled")),
        Outcome::Expired { .. } => Err(Fault::new("expired", "it could not be run in time")),
        Outcome::Uncertain(fault) => {
            Err(Fault::new("uncertain", format!("it may or may not have happened: {}", fault.message)))
        }
    }
}

impl Reducer for State {
    const VERSION: u32 = 2;

    type Consumes = ScriptEvent;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<ScriptEvent>) -> Result<(), Skip> {
        match event {
            ScriptEvent::Host(event) => {
                match event {
                    host::Event::Call(HostEvent::Call(event)) => self.note_call(*offset, *time, event),
                    host::Event::Call(HostEvent::Cancel(_)) => {}
                    host::Event::Mount(event) => self.mounts.apply(*offset, *time, event),
                }
                self.host.apply(*offset, *time, event);
            }
            ScriptEvent::Step(step) => {
                self.steps.insert(*offset, step.script);
                self.runs.entry(step.script).and_modify(|run| run.seen = Some(step.results));
            }
            ScriptEvent::Stepped(settled) => {
                if let Some(run) =
                    self.steps.remove(&settled.request).and_then(|script| self.runs.get_mut(&script))
                {
                    run.advance(flatten(settled.outcome.clone()));
                }
            }
        }
        Ok(())
    }
}

impl State {
    fn note_call(&mut self, offset: u64, time: Timestamp, event: &CallEvent) {
        let origin = match event {
            CallEvent::Requested(ToolCall { target: Target::Script(_), doubted, .. }) => {
                self.runs
                    .insert(offset, Run { requested_at: time, doubted: doubted.clone(), ..Run::default() });
                return;
            }
            CallEvent::Requested(ToolCall { origin, .. }) | CallEvent::Refused(Refused { origin, .. }) => {
                Some(*origin)
            }
            CallEvent::Settled(settled) => {
                self.runs.remove(&settled.request);
                self.host.calls.open.get(&settled.request).map(|call| call.request.origin)
            }
            _ => None,
        };
        let Some(Origin::Script { call, index }) = origin else { return };
        let Some(run) = self.runs.get_mut(&call) else { return };
        if !matches!(event, CallEvent::Settled(_)) {
            run.wanted = None;
        }
        if let Some((made, result)) = run.calls.get_mut(index).zip(result_of(event.clone())) {
            if matches!(event, CallEvent::Settled(Settled { outcome: Outcome::Uncertain(_), .. })) {
                run.doubted.push(made.tool.clone());
            }
            let mut summary = match result {
                Ok(result) => format!("succeeded: {}", result.text),
                Err(fault) => format!("{}: {}", fault.code, fault.message),
            };
            summary.truncate(summary.floor_char_boundary(SUMMARY_BYTES));
            made.summary = Some(summary.replace('\n', " "));
            run.ended.push((index, offset));
        }
    }
}

impl Run {
    fn advance(&mut self, progress: Result<Progress, Fault>) {
        match progress {
            Ok(Progress::Waiting(wanted)) => {
                let made = |call: &Invocation| CallRecord {
                    tool: call.tool.clone(),
                    digest: call.digest(),
                    summary: None,
                };
                self.calls.extend(wanted.calls.iter().map(made));
                self.wanted = Some(wanted).filter(|wanted| !wanted.calls.is_empty());
            }
            Ok(Progress::Returned(result)) => self.verdict = Some(Ok(result)),
            Err(fault) => self.verdict = Some(Err(fault)),
        }
    }

    /// Says what the script did before it failed, so that the model does not do it all again.
    pub fn explain(&self, mut fault: Fault) -> Fault {
        if !self.calls.is_empty() {
            fault.message += "\nIts calls are not undone. They were:";
        }
        for (number, made) in (1..).zip(&self.calls) {
            let summary = made.summary.as_deref().unwrap_or("not made: it had no approval yet");
            fault.message += &format!("\n{number}. {}: {summary}", made.tool);
        }
        fault
    }
}
