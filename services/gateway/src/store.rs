//! A handler's access to the journal.

use std::time::Duration;

use axum::{extract::FromRequestParts, http::request::Parts};
use everturn_base::{Author, StoredEvent};
use everturn_journal::{Append, Journal, Outcome, Stream};
use everturn_telemetry::current_trace;
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::{
    App,
    conversations::channel::InChannel,
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
};

pub(crate) const GATEWAY: &str = "gateway";
/// The longest that a call waits for a broker which is connected but gives no verdict.
const PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_CHECK: Duration = Duration::from_millis(100);
/// How many of a list's items are read at once.
pub(crate) const READ_TOGETHER: usize = 50;
/// A list that has searched for this long answers with what it has, and a cursor.
pub(crate) const FILLING_TIME: Duration = Duration::from_secs(3);

/// The second field is the channel of the conversation in the request's path.
pub(crate) struct Store(pub Journal, pub Option<InChannel>);

impl FromRequestParts<App> for Store {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(Self::of(app)?.0, parts.extensions.get().cloned()))
    }
}

impl Store {
    pub fn of(app: &App) -> Result<Self> {
        let journal = app.journal.get().filter(|journal| journal.is_connected());
        journal
            .cloned()
            .map(|journal| Self(journal, None))
            .ok_or_else(|| Problem::new(Code::BrokerUnavailable, "the broker is away; nothing was written"))
    }

    /// The streams of a kind, latest activity first, each as `read` shows it. It may leave some out.
    pub async fn page_of<T, F>(
        &self,
        project: &str,
        kind: &str,
        cursor: Option<String>,
        limit: usize,
        read: impl Fn(Stream) -> F,
    ) -> Result<Page<T>>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let (mut page, started) = (Page { items: Vec::new(), next: cursor }, Instant::now());
        loop {
            let listing = self.0.list(
                project,
                kind,
                page.next.as_deref(),
                (limit - page.items.len()).min(READ_TOGETHER),
            );
            let listing = self.promptly(async { Ok(listing.await?) }).await?;
            let reads: Vec<_> =
                listing.items.iter().map(|item| unless_damaged(read(self.0.stream(&item.stream)))).collect();
            page.items.extend(self.promptly(try_join_all(reads)).await?.into_iter().flatten());
            page.next = listing.next;
            if page.next.is_none() || page.items.len() == limit || started.elapsed() > FILLING_TIME {
                return Ok(page);
            }
        }
    }

    /// A stream's events, oldest first, each as `show` shows it. It may leave some out.
    pub async fn events<T>(
        &self,
        stream: &Stream,
        paging: &Paging,
        show: impl Fn(&StoredEvent) -> Option<T>,
    ) -> Result<Page<T>> {
        let (limit, after) = (limit(paging.limit)?, paging.offset()?.unwrap_or(0));
        let reading = async { Ok((stream.refresh().await?, stream.read_page(after, limit).await?)) };
        let (head, events) = self.promptly(reading).await?;
        Ok(Page {
            items: events.iter().filter_map(|event| show(event)).collect(),
            next: events.last().filter(|last| last.offset < head.offset).map(|last| last.offset.to_string()),
        })
    }

    /// Gives up with 503 when the broker goes away or stays silent.
    pub async fn promptly<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.in_time(PATIENCE, work).await
    }

    /// The same, for work that may take longer.
    pub async fn in_time<T>(&self, patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let disconnected = async {
            while self.0.is_connected() {
                tokio::time::sleep(CONNECTION_CHECK).await;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            _ = tokio::time::timeout(patience, disconnected) => Err(Problem::new(
                Code::BrokerUnavailable,
                "the broker did not answer; a write may still land, so repeat it with the same idempotency key",
            )),
        }
    }
}

/// One damaged stream must not make a whole list fail. The damage is logged, and reading that stream reports it.
pub(crate) async fn unless_damaged<T: Default>(reading: impl Future<Output = Result<T>>) -> Result<T> {
    match reading.await {
        Err(problem) if problem.code() == Code::JournalUnreadable => Ok(T::default()),
        read => read,
    }
}

pub(crate) fn gateway() -> Author {
    Author::Service(GATEWAY.to_owned())
}

/// Appends what ends or steers work, and so may use the storage's reserve.
pub(crate) async fn append(stream: &Stream, append: Append) -> Result<Outcome> {
    Ok(stream.append(Append { trace: current_trace(), ..append }).await?)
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
    earlier_outcome(stream, append).await?.ok_or(refusal)
}

/// What an append's keys already decide. Nothing is written.
pub(crate) async fn earlier_outcome(stream: &Stream, append: Append) -> Result<Option<Outcome>> {
    // No stream is at this offset, so only the keys are judged.
    let outcome = stream.append(Append { expect_offset: Some(u64::MAX), ..append }).await?;
    Ok(matches!(outcome, Outcome::Duplicate(_) | Outcome::Conflict { .. }).then_some(outcome))
}
