//! Stores a step's outcome, and reads it back for a replay.

use everturn_base::{
    EventSet, Payload, events,
    obligation::{Fault, Outcome, Settled},
};
use everturn_contracts::{
    approval::Decider,
    calls::{Refused, Resolved, ToolCall, ToolResult},
    limits::{EXCERPT_BYTES, OUTPUT_BYTES},
    model::{ModelName, Usage},
    question,
    turns::TurnError,
    usage::{Attribution, Spent},
    work::{ATTEMPT, Signal, StepFinished},
};
use everturn_descriptor::api::{Code, Problem, Result};
use everturn_journal::Stream;

use crate::{
    LeaseId,
    closing::settlement,
    commit::Draft,
    limits,
    protocol::{Answer, Finish, StepStatus, clipped, fault},
};

const BYTES_PER_TOKEN: usize = 4;
const NOT_STORED: &str = "result_not_stored";

/// A finish, made ready to be stored.
pub(crate) struct Report {
    pub key: String,
    outcome: Outcome<Payload>,
    /// What a model step adds to its turn's text.
    text: String,
    /// What a call shows people and models.
    shown: ToolResult,
    /// The result is a string that `shown` holds exactly, so it need not be stored twice.
    is_shown_exactly: bool,
    used: Option<(ModelName, Usage)>,
}

impl Report {
    /// Prepares a finish. A call's long text goes to a blob of `incarnation`, and is cut short if there is none.
    pub async fn of(
        stream: &Stream,
        incarnation: Option<u64>,
        finish: Finish,
        is_call: bool,
    ) -> Result<Self> {
        let used = finish.usage.map(|usage| (finish.model(), with_sound_cost(usage)));
        let Finish { key, result, error, uncertain, text, .. } = finish;
        let outcome = match &error {
            Some(error) if uncertain => Outcome::Uncertain(fault(error)),
            Some(error) => Outcome::Failed(fault(error)),
            // The step has run, so it must not look like one that can be tried again.
            None if result.json().len() > limits::STEP_RESULT_BYTES => Outcome::Uncertain(Fault::new(
                NOT_STORED,
                format!(
                    "the step {} ran, but its result of {} bytes is over the limit of {}; store the data \
                     elsewhere, and return a reference to it",
                    clipped(&key, 200),
                    result.json().len(),
                    limits::STEP_RESULT_BYTES
                ),
            )),
            None => Outcome::Succeeded(result),
        };
        let (mut shown, mut is_shown_exactly) = (ToolResult::default(), false);
        if let Outcome::Succeeded(result) = &outcome
            && is_call
        {
            let string = result.decode::<String>().ok();
            is_shown_exactly = string.is_some() && (text.is_none() || text == string);
            let whole = text.clone().or(string).unwrap_or_else(|| result.json().to_owned());
            shown = match incarnation {
                Some(incarnation) => {
                    let put =
                        |bytes: Vec<u8>| async move { stream.put_blob_in(incarnation, &bytes.into()).await };
                    ToolResult::new(whole, put).await?
                }
                None => clipped(&whole, EXCERPT_BYTES).to_owned().into(),
            };
        }
        Ok(Self { key, outcome, text: text.unwrap_or_default(), shown, is_shown_exactly, used })
    }

    fn call_outcome(&self) -> Outcome<ToolResult> {
        self.outcome.clone().map(|_| self.shown.clone())
    }

    fn finished(&self, step: u64) -> StepFinished {
        StepFinished { step, outcome: self.outcome.clone(), text: String::new(), source: None }
    }
}

fn with_sound_cost(usage: Usage) -> Usage {
    Usage { cost_usd: usage.cost_usd.filter(|usd| (0.0..=1e6).contains(usd)), ..usage }
}

impl Draft {
    /// Stores a finish under a lease that holds. One whose step is not running is a repeat, and changes nothing.
    pub fn finish(&mut self, work: u64, report: &Report) -> Result<()> {
        let Some(run) = self.board.run(work) else { return self.settle(work, report) };
        let Some((offset, step)) = run.step(&report.key) else { return Ok(()) };
        let call = step.call.filter(|call| {
            step.outcome.is_none() && self.board.is_running(*call) && !self.board.work.contains_key(call)
        });
        if call.is_none() && !step.is_open_model_step() {
            return Ok(());
        }
        let has_room = run.text_bytes + report.text.len() <= OUTPUT_BYTES;
        if let Some(used) = report.used.clone() {
            self.charge(offset, used)?;
        }
        let Some(call) = call else {
            let finished = if has_room {
                StepFinished { text: report.text.clone(), ..report.finished(offset) }
            } else {
                StepFinished { outcome: Outcome::Failed(too_much_text()), ..report.finished(offset) }
            };
            return self.add(&finished).map(drop);
        };
        if matches!(report.outcome, Outcome::Succeeded(_)) && !report.is_shown_exactly {
            self.add(&report.finished(offset))?;
        }
        self.settle(call, report)
    }

    /// Closes a model step of a cancelled turn. Its worker reports no usage for it, and a user who cancels every reply
    /// must not escape the budgets, so that is estimated.
    pub fn close_cancelled(&mut self, step: u64, output: String) -> Result<()> {
        let written = (output.len() / BYTES_PER_TOKEN) as u64;
        let guess = || (written > 0).then(|| (Finish::default().model(), Usage::new(0, written)));
        if let Some((model, usage)) = self.board.last_usage.clone().or_else(guess) {
            self.charge(step, (model, Usage { estimated: true, ..usage }))?;
        }
        let outcome = Outcome::Cancelled { output };
        self.add(&StepFinished { step, outcome, text: String::new(), source: None }).map(drop)
    }

    fn charge(&mut self, step: u64, (model, usage): (ModelName, Usage)) -> Result<()> {
        let mut runs = self.board.work.values().filter_map(|work| Some((&work.name, work.run.as_ref()?)));
        let Some((agent, run)) = runs.find(|(_, run)| run.steps.contains_key(&step)) else { return Ok(()) };
        let attribution = Attribution {
            agent: Some(agent.clone()),
            principal: self.board.payer(run),
            ..Attribution::default()
        };
        self.add(&Spent { request: step, attempt: ATTEMPT, model, usage, attribution, discarded_reply: None })
            .map(drop)
    }

    fn settle(&mut self, id: u64, report: &Report) -> Result<()> {
        let running = self.board.calls.open.get(&id).filter(|_| self.board.is_running(id));
        let settled = running.map(|call| settlement(id, call, report.call_outcome()));
        self.add_all(settled)
    }

    /// Takes the finish of a lease that is over, if its step has become uncertain meanwhile.
    pub fn finish_late(&mut self, lease: &LeaseId, report: &Report) -> Result<()> {
        let found = self.board.attempts.iter().find(|(call, attempt)| {
            lease.names(&attempt.lease)
                && attempt.key == report.key
                && self.board.calls.uncertain.contains_key(call)
        });
        let Some((call, attempt)) = found.map(|(call, attempt)| (*call, attempt.clone())) else {
            return Ok(());
        };
        let (happened, result) = match &report.outcome {
            Outcome::Succeeded(_) => (true, &report.shown.text),
            Outcome::Failed(fault) => (false, &fault.message),
            _ => return Ok(()),
        };
        let mut steps =
            self.board.work.values().filter_map(|work| work.run.as_ref()?.steps.get(&attempt.step?));
        let is_awaited = steps.any(|step| step.may_be_resolved);
        drop(steps);
        if let Some(step) = attempt.step.filter(|_| is_awaited) {
            self.add(&report.finished(step))?;
        }
        let by = Decider { token: format!("worker/{}", attempt.lease.worker), user: None };
        let result = Some(clipped(result, EXCERPT_BYTES).to_owned());
        self.add(&Resolved { call, happened, result, by }).map(drop)
    }
}

pub(crate) fn too_much_text() -> Fault {
    Fault::new("output_too_long", format!("a turn's text may have {OUTPUT_BYTES} bytes at most"))
}

events! {
    enum Holding {
        Finished(StepFinished),
        Settled(Settled<ToolCall>),
        Refused(Refused),
        Resolved(Resolved),
        Signal(Signal),
        Misfit(question::Closed),
    }
}

/// Reads a step's outcome from the event that holds it.
pub(crate) async fn recorded(stream: &Stream, key: &str, offset: u64) -> Result<Answer> {
    let unreadable = || Problem::new(Code::JOURNAL_UNREADABLE, "a step's outcome cannot be read");
    let as_json = |text: &str| Payload::new(&text).map_err(|_| unreadable());
    let event = stream.event_at(offset).await?.and_then(|event| Holding::decode(&event)?.ok());
    let mut answer = Answer::new(key, StepStatus::Done);
    let outcome = match event.ok_or_else(unreadable)? {
        Holding::Finished(finished) => finished.outcome,
        Holding::Signal(signal) => Outcome::Succeeded(signal.data),
        Holding::Misfit(closed) => {
            let text = closed.answer.map(|answer| answer.text).unwrap_or_default();
            let message =
                format!("the user's answer does not fit the schema: {}", clipped(&text, EXCERPT_BYTES));
            Outcome::Failed(Fault::new("answer_invalid", message))
        }
        Holding::Refused(refused) => Outcome::Failed(refused.error),
        Holding::Settled(Settled {
            outcome: Outcome::Succeeded(ToolResult { whole: Some(blob), .. }),
            ..
        }) => {
            let bytes = stream.blob(&blob).await?.ok_or_else(unreadable)?;
            Outcome::Succeeded(as_json(&String::from_utf8_lossy(&bytes))?)
        }
        Holding::Settled(settled) => settled.outcome.map(|result| as_json(&result.text).unwrap_or_default()),
        Holding::Resolved(Resolved { happened, result, .. }) => {
            answer.resolved = true;
            match result {
                result if happened => Outcome::Succeeded(as_json(&result.unwrap_or_default())?),
                why => Outcome::Failed(Fault::new(
                    "did_not_happen",
                    why.as_deref().unwrap_or("a person has found that it did not happen"),
                )),
            }
        }
    };
    (answer.error, answer.uncertain) = (TurnError::of(&outcome), matches!(outcome, Outcome::Uncertain(_)));
    match outcome {
        Outcome::Succeeded(result) => answer.result = Some(result),
        Outcome::Cancelled { .. } => {
            answer.error = Some((&Fault::new("cancelled", "it was cancelled")).into())
        }
        _ => {}
    }
    Ok(answer)
}
