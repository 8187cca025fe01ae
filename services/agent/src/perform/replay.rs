//! Makes a past request to a model again, for a person to read. It uses the code that made it first.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use everturn_contracts::{
    conversation::{ConversationEvent, ModelCall},
    model::{Api, ModelName},
};
use everturn_conversation::model_request::{Answer, ModelRequest, Question, TOPIC};
use everturn_sdk::{
    Blob, Definition, EventSet, Failure, Folded, Outcome, Payload, Started, Store, StreamHandle, StreamId,
    limits,
};

use super::prompt::{PromptSource, agent_of, draft};
use crate::{Conversation, model, provider::Providers};

/// Few questions are answered at once, because each holds a whole history in memory.
const ANSWERED_AT_ONCE: usize = 2;

/// Answers the gateway's questions until the future is dropped.
pub(crate) async fn serve_request_replays(store: &Store, providers: &Providers) {
    let answering = store.answer_questions(TOPIC, ANSWERED_AT_ONCE, |question| async move {
        let answer = answer(store, providers, &question).await;
        serde_json::to_vec(&answer.unwrap_or_else(|error| Answer::Failed(error.to_string())))
            .unwrap_or_default()
    });
    answering.await;
}

async fn answer(store: &Store, providers: &Providers, question: &[u8]) -> anyhow::Result<Answer> {
    let Question { stream, started } = serde_json::from_slice(question)?;
    let Some(replay) = Replay::of(store.open(&stream).await?, started).await? else {
        return Ok(Answer::NoSuchAttempt);
    };
    let unreadable = |_| anyhow::anyhow!("a definition or a file that the request held cannot be read");
    let agent = agent_of(&replay).await.map_err(unreadable)?;
    let mut prompt = draft(&replay, &agent, None).await.map_err(unreadable)?.prompt;
    prompt.model = replay.model.clone();
    // The demo model is sent nothing, and shows as Chat Completions.
    let endpoint = providers.find(store, stream.project(), &prompt.model).await?;
    let endpoint =
        endpoint.or_else(|| providers.operators(Api::OpenAi.as_str())).context("there is no provider")?;
    let body = Payload::new(&model::body(&endpoint, &prompt)?)?;
    anyhow::ensure!(
        body.json().len() <= limits::STATE_BYTES,
        "it is larger than {} bytes",
        limits::STATE_BYTES
    );
    let Replay { request: ModelCall { agent, revision, .. }, attempt, model, .. } = replay;
    Ok(Answer::Sent(ModelRequest { model: model.to_string(), agent, revision, attempt, body }))
}

struct Replay {
    stream: StreamHandle,
    state: Arc<Conversation>,
    request: ModelCall,
    attempt: u32,
    model: ModelName,
}

impl Replay {
    async fn of(stream: StreamHandle, offset: u64) -> Result<Option<Self>, Failure> {
        let Some(started) = stream.event::<Started<ModelCall>>(offset).await? else { return Ok(None) };
        let Some(request) = stream.event::<ModelCall>(started.request).await? else { return Ok(None) };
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

impl PromptSource for Replay {
    fn stream(&self) -> &StreamId {
        self.stream.id()
    }

    fn store(&self) -> &Store {
        self.stream.store()
    }

    fn state(&self) -> &Conversation {
        &self.state
    }

    fn request(&self) -> &ModelCall {
        &self.request
    }

    async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<D, Failure> {
        Ok(self.stream.store().definition(self.stream.id().project(), name, revision).await?.definition)
    }

    async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure> {
        self.stream.event(offset).await
    }

    async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure> {
        self.stream.blob(blob).await
    }
}
