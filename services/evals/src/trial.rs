//! One trial: it starts a conversation from a case, follows its turn, and has the reply checked. Every write has a key, so
//! after a crash the same code goes on where it was.

use std::pin::pin;

use everturn_contracts::{
    calls::{CallEvent, Origin, Target, ToolCall},
    conversation::{CancelRequested, ConversationEvent, Created, Direct, Message, PrincipalSet},
    limits::EXCERPT_BYTES,
    model::Usage,
    recording::{self, Recording},
    turns::{OpenTurns, Turn, Wait},
};
use everturn_conversation::copying::copy_import;
use everturn_evals_contract::{
    case::Case,
    limits,
    run::{self, Outcome, Plan, Score, Trial},
    trial::{Answerer, Check, Graded, MadeCall, REPORT_KEY, Report},
};
use everturn_sdk::{
    Batch, EventSet, Failure, Payload, Signal, StreamHandle, StreamId, futures::TryStreamExt,
    retry_while_unavailable, tokio,
};
use everturn_tool_calls::acts_only_on_conversation;

use crate::{checks, judges};

const RECORDING_KEY: &str = "evaluation/recording";
/// A report lists this many calls at most, and the arguments of each up to this size.
const REPORTED_CALLS: usize = 200;
const ARGUMENTS_BYTES: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub run: &'a StreamHandle,
    pub plan: &'a Plan,
    pub stopping: &'a Signal<bool>,
}

/// What an agent did with a case.
pub(crate) struct Answer {
    pub turn: Turn,
    /// The reply, followed by the question at which the turn stopped, if it did.
    pub text: String,
    pub calls: Vec<MadeCall>,
}

/// Returns a trial's score, or `None` if the run has stopped before it. With no `tokens_left`, it only ends a trial that has begun.
pub(crate) async fn run(
    context: Context<'_>,
    trial: Trial,
    tokens_left: Option<u64>,
) -> Result<Option<Score>, Failure> {
    let (store, project) = (context.run.store(), context.run.id().project());
    let source = store.raw().stream(&context.plan.case_stream(project, trial.case)?);
    let id = run::trial_stream(context.run.id(), trial.index)?;
    let (case, conversation) =
        tokio::try_join!(retry_while_unavailable(|| Case::read(&source)), store.open(&id))?;
    let begun = conversation.event_with_key(RECORDING_KEY).await?.map(|event| event.offset);
    if let Some(graded) =
        conversation.event_with_key(REPORT_KEY).await?.and_then(|event| Graded::decode(&event)?.ok())
    {
        return Ok(Some(graded.score));
    }
    let was_removed = conversation.last_offset().await?.is_none()
        && conversation.incarnation() > 0
        && !conversation.is_partly_imported();
    let Some(case) = case.filter(|_| !was_removed) else {
        conversation.remove().await?;
        return Ok(Some(skipped()));
    };
    let recording = recording_of(context.plan, source.id(), &case, tokens_left.unwrap_or_default());
    let (conversation, begun) = match (begun, tokens_left) {
        (Some(begun), _) => (conversation, Some(begun)),
        (None, None) => return Ok(None),
        (None, Some(_)) => {
            conversation.check_room().await?;
            retry_while_unavailable(|| copy_import(&source, conversation.raw(), case.blobs())).await?;
            // A copy has the incarnation of what it was copied from.
            let conversation = store.open_incarnation(&id, source.head().await?.incarnation);
            let last = conversation.write(opening(context.plan, trial, &case, &recording)).await?.offset();
            (conversation, last.map(|last| last - case.messages.len() as u64))
        }
    };
    let score = match begun {
        Some(begun) => follow_and_grade(context, &conversation, &case, &recording, begun).await?,
        None => Some(skipped()),
    };
    // An erasure that came while the case was being copied may have missed the copy.
    if case.source.is_some() && retry_while_unavailable(|| Case::read(&source)).await?.is_none() {
        conversation.remove().await?;
    }
    conversation.close().await;
    Ok(score)
}

fn skipped() -> Score {
    Score {
        outcome: Outcome::Skipped,
        usage: Usage::default(),
        judge_usage: None,
        milliseconds: 0,
        divergences: 0,
    }
}

fn recording_of(plan: &Plan, source: &StreamId, case: &Case, most_tokens: u64) -> Recording {
    Recording {
        calls: case.calls.clone(),
        stubs: plan.stubs.clone().into_iter().chain(case.stubs.clone()).collect(),
        run_read_only: plan.run_read_only,
        trial: Some(recording::Trial {
            case: source.clone(),
            source: case.source.as_ref().map(|it| (it.conversation.clone(), it.incarnation)),
            asked_at: case.source.as_ref().map(|it| it.asked_at),
            most_tokens,
        }),
    }
}

/// The recording and the messages are one commit, so no agent ever sees the messages without it.
fn opening(plan: &Plan, trial: Trial, case: &Case, recording: &Recording) -> Batch {
    let mut batch = Batch::new();
    if case.source.is_none() {
        batch = batch.birth(&Created {});
    }
    if case.source.as_ref().is_some_and(|source| source.is_private) {
        batch = batch.keyed("evaluation/direct", &Direct {});
    }
    if let Some(principal) = case.principal.clone() {
        batch = batch.keyed("evaluation/principal", &PrincipalSet { principal });
    }
    if let Some(context) = &case.context {
        batch = batch.keyed("evaluation/context", context);
    }
    let revision = Some(plan.baseline.filter(|_| trial.is_baseline).unwrap_or(plan.revision));
    case.messages.iter().enumerate().fold(batch.keyed(RECORDING_KEY, recording), |batch, (index, message)| {
        let message = Message { agent: Some(plan.agent.clone()), revision, ..message.clone() };
        batch.keyed(&format!("evaluation/message-{index}"), &message)
    })
}

/// `begun` is the offset of the recording, which the messages follow.
async fn follow_and_grade(
    context: Context<'_>,
    conversation: &StreamHandle,
    case: &Case,
    recording: &Recording,
    begun: u64,
) -> Result<Option<Score>, Failure> {
    let (host, turn) = (conversation.store().host(), begun + case.messages.len() as u64);
    let Some(opened) = conversation.event_at(begun).await? else { return Ok(Some(skipped())) };
    let (deadline, mut following) =
        (opened.time + limits::TRIAL_TIME, pin!(follow(conversation, recording, begun, turn)));
    let cancel = || conversation.write(Batch::new().keyed("evaluation/cancel", &CancelRequested { turn }));
    let answer = tokio::select! {
        biased;
        answer = &mut following => answer?,
        () = context.stopping.wait_for(|is_stopping| is_stopping) => return cancel().await.map(|_| None),
        () = host.sleep_until(deadline) => {
            cancel().await?;
            let failure = format!("it had not ended after {} seconds", limits::TRIAL_TIME.as_secs());
            let report = Report { turn: turn.to_string(), checks: vec![Check::unless("turn", Some(failure))], ..Report::default() };
            let score = Score { outcome: Outcome::Failed, milliseconds: limits::TRIAL_TIME.as_millis() as u64, ..skipped() };
            return store(conversation, Graded { score, report }).await;
        }
    };
    let Some((answer, milliseconds)) = answer else { return Ok(Some(skipped())) };
    if answer.turn.status.is_open() {
        cancel().await?;
    }
    let mut checks = checks::of_answer(&case.expect, &answer);
    let mut judge_usage = None;
    if checks.first().is_some_and(|turn| turn.passed) {
        let (rubric, function) = tokio::try_join!(
            judges::by_rubric(conversation, &context.plan.judge, case, &answer),
            judges::by_function(conversation, case, &answer)
        )?;
        judge_usage = rubric.as_ref().and_then(|(_, usage)| *usage);
        checks.extend(rubric.map(|(check, _)| check).into_iter().chain(function));
    }
    let score = Score {
        outcome: if checks.iter().all(|check| check.passed) { Outcome::Passed } else { Outcome::Failed },
        usage: answer.turn.usage.unwrap_or_default(),
        judge_usage,
        milliseconds,
        divergences: answer.calls.iter().filter(|call| call.has_diverged()).count() as u32,
    };
    let Answer { turn, mut text, mut calls } = answer;
    text.truncate(text.floor_char_boundary(EXCERPT_BYTES));
    calls.truncate(REPORTED_CALLS);
    for call in calls.iter_mut().filter(|call| call.arguments.json().len() > ARGUMENTS_BYTES) {
        call.arguments = Payload::default();
    }
    store(conversation, Graded { score, report: Report { turn: turn.id, text, checks, calls } }).await
}

async fn store(conversation: &StreamHandle, graded: Graded) -> Result<Option<Score>, Failure> {
    conversation.write(Batch::new().keyed(REPORT_KEY, &graded)).await?;
    Ok(Some(graded.score))
}

/// Waits until the turn ends or needs a person, and returns it with the milliseconds that it took. It returns `None` if the
/// conversation is removed.
async fn follow(
    conversation: &StreamHandle,
    recording: &Recording,
    begun: u64,
    id: u64,
) -> Result<Option<(Answer, u64)>, Failure> {
    let (mut open, mut calls) = (OpenTurns::default(), Vec::new());
    let mut events = pin!(conversation.follow::<ConversationEvent>(begun));
    while let Some(recorded) = events.try_next().await? {
        if let ConversationEvent::Call(CallEvent::Requested(call)) = &recorded.event
            && !matches!(call.origin, Origin::Guard { .. })
        {
            calls.push(MadeCall {
                tool: call.tool.clone(),
                arguments: call.arguments.clone(),
                answered_by: answerer(recording, call),
            });
        }
        let ended = open.advance(&recorded).unwrap_or_default().into_iter().find(|(ended, _)| *ended == id);
        let waiting = || {
            open.0
                .get(&id)
                .map(|open| &open.turn)
                .filter(|turn| turn.waiting_for.iter().any(Wait::needs_person))
                .cloned()
        };
        if let Some(turn) = ended.map(|(_, turn)| turn).or_else(waiting) {
            let mut shown = turn.clone();
            shown.add_step(turn.question().map_or("", |question| &question.question));
            let milliseconds = recorded.time.since(turn.created_at).as_millis() as u64;
            return Ok(Some((Answer { text: shown.text, turn, calls }, milliseconds)));
        }
    }
    Ok(None)
}

fn answerer(recording: &Recording, call: &ToolCall) -> Answerer {
    if acts_only_on_conversation(&call.target) {
        Answerer::Everturn
    } else if recording.matches(&call.tool, &call.arguments).next().is_some() {
        Answerer::Recording
    } else if recording.stubs.contains_key(&call.tool) {
        Answerer::Stub
    } else if recording::is_played_back(&call.target) || call.target == Target::Step {
        Answerer::Nobody
    } else {
        Answerer::Tool
    }
}
