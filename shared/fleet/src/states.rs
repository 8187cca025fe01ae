//! Asks a worker for a processor's state. Only a worker of its domain has the reducer, and any of them will do.

use everturn_base::{Offset, Payload, StreamId};
use everturn_journal::{Error, Journal, Result};
use serde::{Deserialize, Serialize};

use crate::{Contract, records::encode};

/// This is small because each answer may hold a whole state in memory.
const ANSWERED_AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct StateQuestion {
    pub stream: StreamId,
    pub offset: Offset,
}

#[derive(Serialize, Deserialize)]
pub enum StateAnswer {
    /// This holds the state and its reducer's version.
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

/// Asks for a state, with no time-out. Returns `None` if no worker hosts that processor.
pub async fn ask_for_state(
    journal: &Journal,
    contract: &Contract,
    question: &StateQuestion,
) -> Result<Option<StateAnswer>> {
    let answer = journal.ask(&topic(contract), encode(question)).await?;
    let unreadable = |error| Error::Unavailable(format!("a worker's answer is unreadable: {error}"));
    answer.map(|answer| serde_json::from_slice(&answer).map_err(unreadable)).transpose()
}

/// Answers questions about a processor's states until it is dropped.
pub async fn answer_for_states<F: Future<Output = StateAnswer>>(
    journal: &Journal,
    contract: &Contract,
    fold: impl Fn(StateQuestion) -> F,
) {
    let (topic, fold) = (topic(contract), &fold);
    let answering = journal.answer_questions(&topic, ANSWERED_AT_ONCE, |question| async move {
        encode(&match serde_json::from_slice(&question) {
            Ok(asked) => fold(asked).await,
            Err(error) => StateAnswer::Failed(format!("the question is unreadable: {error}")),
        })
    });
    answering.await;
}
