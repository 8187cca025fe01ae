//! Describes the spans of turns, of waits for approval, and of the work that users' code and providers do.

use everturn_contracts::{
    calls::{CallEvent, Target},
    conversation::{ConversationEvent, Policy},
    model::{ModelName, Usage},
    turns::Status,
};
use everturn_sdk::{Recorded, Spans, StreamId};
use everturn_telemetry::PastSpan;
use metrics::histogram;

use crate::{
    perform::model_names,
    state::{Conversation, Ended, EndedTurn, ModelStep},
};

const TURN_DURATION: &str = "gen_ai_invoke_agent_duration_seconds";

/// A turn's work lies under the span that its message begins, and a task's turn under that of its call.
pub(crate) fn begins_span(event: &ConversationEvent) -> bool {
    match event {
        ConversationEvent::Message(message) => message.policy != Policy::Context,
        ConversationEvent::Call(CallEvent::Requested(call)) => matches!(call.target, Target::Agent { .. }),
        _ => false,
    }
}

pub(crate) fn report(state: &Conversation, last: &Recorded<ConversationEvent>, spans: &mut Spans) {
    let stream = spans.stream();
    for ended in &state.intervals.ended {
        match ended {
            Ended::Turn(turn) => {
                let error = if turn.status == Status::Succeeded { "" } else { status_name(turn.status) };
                histogram!(TURN_DURATION, "error_type" => error).record(last.time.since(turn.created_at));
                spans.end(turn.id, turn.answered_with, || of(stream, turn_span(turn)));
            }
            Ended::Approval { call, began, tool, outcome } => {
                let is_verdict = matches!(last.event, ConversationEvent::Call(CallEvent::Decided(_)));
                spans.add(*began, is_verdict.then_some(last.offset), || {
                    of(stream, PastSpan::internal(format!("await_approval {tool}")))
                        .with("gen_ai.tool.name", tool.clone())
                        .with("gen_ai.tool.call.id", call.to_string())
                        .with("everturn.outcome", outcome.clone())
                });
            }
            Ended::Call { id, tool, is_task, error } => {
                let span = || {
                    of(stream, PastSpan::internal(format!("execute_tool {tool}")))
                        .with("gen_ai.operation.name", "execute_tool")
                        .with("gen_ai.tool.name", tool.clone())
                        .with("gen_ai.tool.call.id", id.to_string())
                        .with("gen_ai.tool.type", "extension")
                        .with_error(error.as_deref())
                };
                if *is_task { spans.end(*id, None, span) } else { spans.add(*id, None, span) }
            }
            Ended::Step { id, step, error } => {
                spans.add(*id, None, || of(stream, step_span(step).with_error(error.as_deref())));
            }
        }
    }
}

fn of(stream: &StreamId, span: PastSpan) -> PastSpan {
    span.with("gen_ai.conversation.id", stream.to_string())
        .with("everturn.project", stream.project().to_owned())
}

fn status_name(status: Status) -> &'static str {
    match status {
        Status::Succeeded => "succeeded",
        Status::Cancelled => "cancelled",
        Status::Failed | Status::Queued | Status::Running | Status::Waiting => "failed",
    }
}

fn turn_span(turn: &EndedTurn) -> PastSpan {
    // No agent has taken up a turn that an app answered, or that ended in the queue.
    let span = match &turn.agent {
        Some((name, revision)) => PastSpan::internal(format!("invoke_agent {name}"))
            .with("gen_ai.agent.name", name.clone())
            .with("gen_ai.agent.version", revision.to_string()),
        None => PastSpan::internal("invoke_agent".to_owned()),
    };
    let model = turn.model.as_ref().and_then(|model| model.parse::<ModelName>().ok());
    with_model(span, model.as_ref(), turn.usage)
        .with("gen_ai.operation.name", "invoke_agent")
        .with("everturn.turn", turn.id.to_string())
        .with("everturn.outcome", status_name(turn.status))
        .with_error(turn.error.as_deref())
}

fn step_span(ModelStep { model, usage }: &ModelStep) -> PastSpan {
    let name =
        model.as_ref().map_or_else(|| "chat".to_owned(), |model| format!("chat {}", model_names(model).1));
    with_model(PastSpan::client(name), model.as_ref(), *usage).with("gen_ai.operation.name", "chat")
}

fn with_model(span: PastSpan, model: Option<&ModelName>, usage: Option<Usage>) -> PastSpan {
    let count = |tokens: fn(Usage) -> u64| usage.and_then(|usage| i64::try_from(tokens(usage)).ok());
    span.with_some("gen_ai.provider.name", model.map(|model| model_names(model).0.to_owned()))
        .with_some("gen_ai.request.model", model.map(|model| model_names(model).1.to_owned()))
        .with_some("gen_ai.usage.input_tokens", count(|usage| usage.input_tokens))
        .with_some("gen_ai.usage.output_tokens", count(|usage| usage.output_tokens))
}
