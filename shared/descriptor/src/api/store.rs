//! Reading and writing the journal while a client waits.
//!
//! Some of these functions are generic over their error, so that the gateway can use them with its own.

use std::{borrow::Borrow, time::Duration};

use everturn_base::{Author, StoredEvent};
use everturn_journal::{Append, Journal, Outcome, Stream};
use everturn_telemetry::current_trace;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{Code, Page, Paging, Problem, Result, limit};

/// The name under which the gateway writes.
pub const GATEWAY: &str = "gateway";
/// The longest that a request waits for a broker which is connected but does not answer.
pub const PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_CHECK: Duration = Duration::from_millis(100);
/// How many of a list's items are read at once.
pub const READ_TOGETHER: usize = 50;
/// A list that has searched for this long answers with what it has, and a cursor.
pub const FILLING_TIME: Duration = Duration::from_secs(3);

/// Lists the streams of a kind, latest activity first, each as `read` shows it. `read` may leave some out.
pub async fn page_of<T, E, F>(
    journal: &Journal,
    project: &str,
    kind: &str,
    cursor: Option<String>,
    limit: usize,
    read: impl Fn(Stream) -> F,
) -> std::result::Result<Page<T>, E>
where
    E: From<Problem> + Borrow<Problem>,
    F: Future<Output = std::result::Result<Option<T>, E>>,
{
    let (mut page, started) = (Page { items: Vec::new(), next: cursor }, Instant::now());
    loop {
        let listing =
            journal.list(project, kind, page.next.as_deref(), (limit - page.items.len()).min(READ_TOGETHER));
        let listing = with_deadline(journal, async { Ok(listing.await?) }).await?;
        let reads: Vec<_> =
            listing.items.iter().map(|item| unless_damaged(read(journal.stream(&item.stream)))).collect();
        page.items.extend(in_time(journal, PATIENCE, try_join_all(reads)).await?.into_iter().flatten());
        page.next = listing.next;
        if page.next.is_none() || page.items.len() == limit || started.elapsed() > FILLING_TIME {
            return Ok(page);
        }
    }
}

/// Lists a stream's events, oldest first, each as `show` shows it. `show` may leave some out.
pub async fn page_of_events<T>(
    stream: &Stream,
    paging: &Paging,
    show: impl Fn(&StoredEvent) -> Option<T>,
) -> Result<Page<T>> {
    let (limit, after) = (limit(paging.limit)?, paging.offset()?.unwrap_or(0));
    let reading = async { Ok((stream.refresh().await?, stream.read_page(after, limit).await?)) };
    let (head, events) = with_deadline(stream.journal(), reading).await?;
    Ok(Page {
        items: events.iter().filter_map(|event| show(event)).collect(),
        next: events.last().filter(|last| last.offset < head.offset).map(|last| last.offset.to_string()),
    })
}

/// Gives up on `work` with 503 when the broker goes away, or stays silent for [`PATIENCE`].
pub async fn with_deadline<T>(journal: &Journal, work: impl Future<Output = Result<T>>) -> Result<T> {
    in_time(journal, PATIENCE, work).await
}

/// Like [`with_deadline`], but with the caller's own time limit.
pub async fn in_time<T, E: From<Problem>>(
    journal: &Journal,
    patience: Duration,
    work: impl Future<Output = std::result::Result<T, E>>,
) -> std::result::Result<T, E> {
    let given_up = async {
        let mut left = patience;
        while journal.is_connected() && !left.is_zero() {
            tokio::time::sleep(CONNECTION_CHECK).await;
            // A wait for memory is not the broker's silence.
            if !everturn_journal::memory::is_waiting() {
                left = left.saturating_sub(CONNECTION_CHECK);
            }
        }
    };
    tokio::select! {
        biased;
        done = work => done,
        () = given_up => Err(E::from(Problem::new(
            Code::BROKER_UNAVAILABLE,
            "the broker did not answer; a write may still land, so repeat it with the same idempotency key",
        ))),
    }
}

/// Returns the default value if the stream is damaged, so that one damaged stream cannot make a whole list fail. The
/// damage is logged, and reading that stream by itself reports it.
pub async fn unless_damaged<T: Default, E: Borrow<Problem>>(
    reading: impl Future<Output = std::result::Result<T, E>>,
) -> std::result::Result<T, E> {
    match reading.await {
        Err(problem) if problem.borrow().code() == Code::JOURNAL_UNREADABLE => Ok(T::default()),
        read => read,
    }
}

/// Returns the author of the events that the gateway writes.
pub fn gateway() -> Author {
    Author::Service(GATEWAY.to_owned())
}

/// Appends events that end or steer existing work. These may use the storage that is held in reserve, and take a
/// project a little over its limit. With [`Append::is_cleanup`] they are stored even when the storage is full.
pub async fn append(stream: &Stream, append: Append) -> Result<Outcome> {
    Ok(stream.append_to_finish(Append { trace: current_trace(), ..append }).await?)
}

/// Appends new work, if it is admitted and there is room for it.
///
/// A repeat of what was accepted before gets its first answer, even if it would be refused now.
pub async fn append_work(
    stream: &Stream,
    mut append: Append,
    bytes: usize,
    admitted: Result<()>,
) -> Result<Outcome> {
    let room = match admitted {
        Ok(()) => stream.reserve_room(bytes).await.map_err(Problem::from),
        Err(problem) => Err(problem),
    };
    append.trace = current_trace();
    let refusal = match room {
        Ok(_room) => return Ok(stream.append(append).await?),
        Err(refusal) => refusal,
    };
    if refusal.code() == Code::BROKER_UNAVAILABLE {
        return Err(refusal);
    }
    earlier_outcome(stream, append).await?.ok_or(refusal)
}

/// Returns the outcome that an append's keys already decide, if they do. Nothing is written.
pub async fn earlier_outcome(stream: &Stream, append: Append) -> Result<Option<Outcome>> {
    // No stream is ever at this offset, so the append stores nothing and only looks up the keys.
    let outcome = stream.append(Append { expect_offset: Some(u64::MAX), ..append }).await?;
    Ok(matches!(outcome, Outcome::Duplicate(_) | Outcome::Conflict { .. }).then_some(outcome))
}
