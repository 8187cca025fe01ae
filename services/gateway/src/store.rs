//! A handler's access to the journal.

use std::time::Duration;

use axum::{extract::FromRequestParts, http::request::Parts};
use everturn_base::Author;
use everturn_contracts::DEFAULT;
use everturn_journal::{Append, Journal, Outcome, Stream};
use everturn_telemetry::current_trace;

use crate::{
    App,
    problem::{Code, Problem, Result},
};

pub(crate) const GATEWAY: &str = "gateway";
/// The longest that a call waits for a broker which is connected but gives no verdict.
const PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Store(pub Journal);

impl FromRequestParts<App> for Store {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, app: &App) -> Result<Self> {
        let journal = app.journal.get().filter(|journal| journal.is_connected());
        journal
            .cloned()
            .map(Self)
            .ok_or_else(|| Problem::new(Code::BrokerUnavailable, "the broker is away; nothing was written"))
    }
}

impl Store {
    /// Gives up with 503 when the broker goes away or stays silent.
    pub async fn promptly<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let disconnected = async {
            while self.0.is_connected() {
                tokio::time::sleep(CONNECTION_CHECK).await;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            _ = tokio::time::timeout(PATIENCE, disconnected) => Err(Problem::new(
                Code::BrokerUnavailable,
                "the broker did not answer; a write may still land, so repeat it with the same idempotency key",
            )),
        }
    }
}

pub(crate) fn project(name: &str) -> Result<&str> {
    if name == DEFAULT {
        Ok(name)
    } else {
        Err(Problem::new(Code::ProjectNotFound, "there is no such project").field("project"))
    }
}

pub(crate) fn gateway() -> Author {
    Author::Service(GATEWAY.to_owned())
}

/// Appends new work, if it is admitted and there is room for it.
///
/// A repeat of what was accepted before gets its first answer, even if it would be refused now.
pub(crate) async fn append_work(
    stream: &Stream,
    mut append: Append,
    bytes: usize,
    admitted: Result<()>,
) -> Result<Outcome> {
    let refusal = match admitted {
        Ok(()) => stream.check_room(bytes).await.map_err(Problem::from).err(),
        Err(problem) => Some(problem),
    };
    append.trace = current_trace();
    let Some(refusal) = refusal else { return Ok(stream.append(append).await?) };
    if refusal.code() == Code::BrokerUnavailable {
        return Err(refusal);
    }
    // No stream is at this offset, so only the keys are judged.
    match stream.append(Append { expect_offset: Some(u64::MAX), ..append }).await? {
        repeat @ (Outcome::Duplicate(_) | Outcome::Conflict { .. }) => Ok(repeat),
        _ => Err(refusal),
    }
}
