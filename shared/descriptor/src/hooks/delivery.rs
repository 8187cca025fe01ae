//! Stores what a vendor sends. A delivery's key is kept for ever, and its content only until it has been routed.

use std::time::Duration;

use bytes::Bytes;
use everturn_base::{Blob, Event, Invalid};
use everturn_contracts::hook::{self, Alias, OpenThread, Opening, Received, Redelivery};
use everturn_contracts::limits;
use everturn_journal::{Append, Journal, NewEvent, Outcome, Result, Stream};
use everturn_telemetry::current_trace;
use sha2::{Digest, Sha256};

use crate::hooks::{Connected, connections::author};

/// How long a delivery's content is kept. It must outlast the request to route it, whose life begins a moment later.
const CONTENT_LIFE: Duration = limits::DELIVERY_LIFE.saturating_add(Duration::from_secs(60 * 60));
/// A blob begins with its key's digest, so that two deliveries never share one.
const DIGEST_BYTES: usize = 64;

/// One thing that happened at a vendor. `place` and `thread` stay in the journal, so they are ids and never text.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// The place that names the router's stream, `hooks/KIND/CONNECTION/PLACE`, such as a chat, a repository or a
    /// mailbox.
    pub place: String,
    /// Deliveries of one thread are routed in order; others run beside them.
    pub thread: String,
    /// A later delivery to this place with the same key is a duplicate, whatever it holds.
    pub key: String,
    /// A second key, for a vendor that has two names for one event.
    pub alias: Option<String>,
    pub content: Bytes,
}

impl Delivery {
    /// Stores the delivery. Once this returns, it is safe to acknowledge it to the vendor. A socket or a poller calls
    /// this just as the gateway does.
    pub async fn store(&self, journal: &Journal, to: &Connected) -> Result<()> {
        let router = journal.stream(&hook::stream(&to.project, &to.connection.kind, &to.name, &self.place)?);
        let key = digest("delivery", &self.key);
        let alias =
            self.alias.as_ref().map(|alias| keyed(&Alias { of: key.clone() }, &digest("alias", alias)));
        let request = |content| Received { thread: self.thread.clone(), content };
        hold(&router, &key, alias.transpose()?, &self.content, request).await.map(drop)
    }
}

/// Asks a router for a new thread, once for each key, and returns the request's offset.
pub async fn request_thread(router: &Stream, key: &str, opening: &Opening) -> Result<u64> {
    let json = serde_json::to_vec(opening).map_err(|error| Invalid::new("body", error.to_string()))?;
    hold(router, &digest("thread", key), None, &json, |content| OpenThread::Held { content }).await
}

/// Asks a router to have its vendor send the failed webhooks again, and returns the request's offset.
pub async fn request_redelivery(router: &Stream) -> Result<u64> {
    router.check_room(0).await?;
    let events = [NewEvent::new(author(), &Redelivery {})?];
    match router.append(Append { trace: current_trace(), ..Append::of(events) }).await? {
        Outcome::Committed(offsets) => Ok(offsets[0]),
        other => Err(everturn_journal::Error::Unavailable(format!("an append ended as {other:?}"))),
    }
}

/// Returns the content of a blob on a router's stream, without the digest that precedes it.
pub fn content_of(blob: Bytes) -> Bytes {
    blob.slice(DIGEST_BYTES.min(blob.len())..)
}

async fn hold<R: Event>(
    router: &Stream,
    key: &str,
    alias: Option<NewEvent>,
    content: &[u8],
    request: impl Fn(Blob) -> R,
) -> Result<u64> {
    let append = |blob| -> Result<Append> {
        let events = [keyed(&request(blob), key)?].into_iter().chain(alias.clone());
        Ok(Append { trace: current_trace(), ..Append::of(events) })
    };
    // No stream is ever at this offset, so the append only looks up the key. A late retry must not store its content
    // again.
    let probe = Append { expect_offset: Some(u64::MAX), ..append(Blob::default())? };
    if let Outcome::Conflict { winner, .. } = router.append(probe).await? {
        return Ok(winner.offset);
    }
    router.check_room(content.len()).await?;
    let blob = router.put_passing_blob(&[key.as_bytes(), content].concat().into(), CONTENT_LIFE).await?;
    match router.append(append(blob.clone())?).await? {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => Ok(offsets[0]),
        Outcome::Conflict { winner, .. } => {
            if !winner.payload.json().contains(&blob.digest) {
                router.discard_blob(&blob).await?;
            }
            Ok(winner.offset)
        }
        other => Err(everturn_journal::Error::Unavailable(format!("an append ended as {other:?}"))),
    }
}

/// Hashes a vendor's key, because the key itself may be long, or name a person.
fn digest(purpose: &str, key: &str) -> String {
    hex::encode(Sha256::digest(format!("{purpose}/{key}")))
}

fn keyed(event: &impl Event, key: &str) -> Result<NewEvent> {
    Ok(NewEvent::new(author(), event)?.with_key(key))
}
