//! Makes a past request to a model again, for a person to read. It uses the code that made it first.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::{Blob, Definition, EventSet, Payload, limits, retry::Backoff};
use everturn_contracts::{
    conversation::{ConversationEvent, ModelCall},
    model::ModelName,
};
use everturn_journal::{Folded, Journal, Stream};
use everturn_processor::{Failure, Outcome, Started};
use everturn_projections::model_request::{Answer, ModelRequest, Question, TOPIC};
use futures::StreamExt;

use super::prompt::{Past, agent_of, draft};
use crate::{Conversation, model::Providers};

/// Each holds a whole history in memory.
const ANSWERED_AT_ONCE: usize = 2;

/// Runs until it is dropped.
pub(crate) async fn answer_for_requests(journal: &Journal, providers: &Providers) {
    let mut retries = Backoff::BROKER.start();
    loop {
        if let Ok(questions) = journal.listen(TOPIC).await {
            let answering = questions.for_each_concurrent(ANSWERED_AT_ONCE, |question| async move {
                let answer = answer(journal, providers, &question.payload).await;
                let answer = answer.unwrap_or_else(|error| Answer::Failed(error.to_string()));
                journal.answer(question, serde_json::to_vec(&answer).unwrap_or_default()).await;
            });
            answering.await;
        }
        retries.pause().await;
    }
}

async fn answer(journal: &Journal, providers: &Providers, question: &[u8]) -> anyhow::Result<Answer> {
    let Question { stream, started } = serde_json::from_slice(question)?;
    let Some(replay) = Replay::of(journal.stream(&stream), started).await? else {
        return Ok(Answer::NoSuchAttempt);
    };
    let unreadable = |_| anyhow::anyhow!("a definition or a file that the request held cannot be read");
    let agent = agent_of(&replay).await.map_err(unreadable)?;
    let mut prompt = draft(&replay, &agent).await.map_err(unreadable)?.prompt;
    prompt.model = replay.model.clone();
    let body = Payload::new(&providers.body(&prompt)?)?;
    anyhow::ensure!(
        body.json().len() <= limits::STATE_BYTES,
        "it is larger than {} bytes",
        limits::STATE_BYTES
    );
    let Replay { request: ModelCall { agent, revision, .. }, attempt, model, .. } = replay;
    Ok(Answer::Sent(ModelRequest { model: model.to_string(), agent, revision, attempt, body }))
}

struct Replay {
    stream: Stream,
    state: Arc<Conversation>,
    request: ModelCall,
    attempt: u32,
    model: ModelName,
}

async fn typed<E: EventSet>(stream: &Stream, offset: u64) -> everturn_journal::Result<Option<E>> {
    Ok(stream.event_at(offset).await?.and_then(|event| E::decode(&event)?.ok()))
}

impl Replay {
    async fn of(stream: Stream, offset: u64) -> everturn_journal::Result<Option<Self>> {
        stream.refresh().await?;
        let Some(started) = typed::<Started<ModelCall>>(&stream, offset).await? else { return Ok(None) };
        let Some(request) = typed::<ModelCall>(&stream, started.request).await? else { return Ok(None) };
        let mut folded = Folded::<Conversation>::default();
        // As in the attempt, each earlier failure in mid-reply moves on to the next model.
        let (mut position, mut first, mut answered) = (0, 0, None);
        'reading: loop {
            let events = stream.read(position, limits::PAGE_ITEMS).await?;
            let Some(last) = events.last() else { break };
            position = last.offset;
            for event in &events {
                if event.offset <= offset {
                    let applied = folded.apply(stream.id(), event).map(|recorded| recorded.event);
                    first += usize::from(matches!(applied, Some(ConversationEvent::AttemptFailed(failed))
                        if failed.request == started.request && failed.had_output));
                } else if let Some(Ok(ConversationEvent::Settled(settled))) = ConversationEvent::decode(event)
                {
                    if let Outcome::Succeeded(reply) = settled.outcome
                        && (settled.request, settled.attempt) == (started.request, started.attempt)
                    {
                        answered = Some(reply.model);
                    }
                    break 'reading;
                }
            }
            // A long stream must not keep the thread from the worker's real work.
            tokio::task::yield_now().await;
        }
        let model = answered.or_else(|| request.models.iter().cycle().nth(first).cloned());
        Ok(model.map(|model| Self { stream, state: folded.state, request, attempt: started.attempt, model }))
    }
}

fn unreadable(cause: impl ToString) -> Failure {
    Failure::permanent("journal_unusable", cause)
}

impl Past for Replay {
    fn state(&self) -> &Conversation {
        &self.state
    }

    fn request(&self) -> &ModelCall {
        &self.request
    }

    async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<D, Failure> {
        let stream =
            self.stream.journal().definition::<D>(self.stream.id().project(), name).map_err(unreadable)?;
        Ok(stream.revision(revision).await.map_err(unreadable)?.ok_or_else(|| unreadable(name))?.definition)
    }

    async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure> {
        typed(&self.stream, offset).await.map_err(unreadable)
    }

    async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure> {
        self.stream.blob(blob).await.map_err(unreadable)
    }
}
