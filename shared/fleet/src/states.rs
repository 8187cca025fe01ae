//! Asking for a processor's state. Only a worker of its domain has the reducer, and any of them will do.

use everturn_base::{Payload, StreamId, retry::Backoff};
use everturn_journal::{Error, Journal, Result};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{Contract, records::encode};

/// Each may hold a whole state in memory.
const ANSWERED_AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct StateQuestion {
    pub stream: StreamId,
    pub offset: u64,
}

#[derive(Serialize, Deserialize)]
pub enum StateAnswer {
    /// With its reducer's version.
    State(Payload, u32),
    /// The stream was removed after that offset.
    Removed,
    /// Another try may work.
    Unavailable(String),
    Failed(String),
}

fn topic(contract: &Contract) -> String {
    format!("state/{}", contract.id())
}

/// It has no time-out. `None` if no worker hosts that processor.
pub async fn ask_for_state(
    journal: &Journal,
    contract: &Contract,
    question: &StateQuestion,
) -> Result<Option<StateAnswer>> {
    let answer = journal.ask(&topic(contract), encode(question)).await?;
    let unreadable = |error| Error::Unavailable(format!("a worker's answer is unreadable: {error}"));
    answer.map(|answer| serde_json::from_slice(&answer).map_err(unreadable)).transpose()
}

/// Runs until it is dropped.
pub async fn answer_for_states<F: Future<Output = StateAnswer>>(
    journal: &Journal,
    contract: &Contract,
    fold: impl Fn(StateQuestion) -> F,
) {
    let (mut retries, fold) = (Backoff::BROKER.start(), &fold);
    loop {
        if let Ok(questions) = journal.listen(&topic(contract)).await {
            let answering = questions.for_each_concurrent(ANSWERED_AT_ONCE, |question| async move {
                let answer = match serde_json::from_slice(&question.payload) {
                    Ok(asked) => fold(asked).await,
                    Err(error) => StateAnswer::Failed(format!("the question is unreadable: {error}")),
                };
                journal.answer(question, encode(&answer)).await;
            });
            answering.await;
        }
        retries.pause().await;
    }
}
