//! Sends a large or streamed response in pieces.
//!
//! The response is produced on a task of its own, as far ahead of the client as its account covers. So the reader of a
//! finished reply soon holds nothing but bytes to send, and clients that wait for the same bytes share one copy.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::header::CONTENT_LENGTH,
    response::Response,
};
use everturn_journal::memory::Held;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::exchange::{Exchange, SMALL_BACKLOG_BYTES};

/// The server is handed this much at a time.
const PIECE_BYTES: usize = 8 * 1024;
/// What a shared copy costs beside its bytes.
const COPY_OVERHEAD_BYTES: usize = 256;
/// A copy is looked up by its length and by this much of each end, and then compared in full.
const SAMPLE_BYTES: usize = 256;

pub(super) fn send(exchange: Arc<Exchange>, response: Response) -> Response {
    let length = response.body().size_hint().exact();
    if length.is_some_and(|length| length <= SMALL_BACKLOG_BYTES as u64) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    head.headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    let ((sender, mut spooled), drained) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
    let producing = exchange.resources.host.spawn({
        let (exchange, drained) = (exchange.clone(), drained.clone());
        async move {
            let producing = async {
                exchange.account.scope(produce(&exchange, body, sender, &drained)).await;
                exchange.account.close();
                std::future::pending::<()>().await;
            };
            tokio::select! {
                biased;
                () = producing => {}
                _ = exchange.evicted() => exchange.hangup.close(),
            }
        }
    });
    let pieces = async_stream::stream! {
        let _until_the_last_piece = producing;
        while let Some(bytes) = spooled.recv().await {
            for start in (0..bytes.len()).step_by(PIECE_BYTES) {
                // A slice would keep the whole in memory for as long as the server has the piece.
                let piece = Bytes::copy_from_slice(&bytes[start..bytes.len().min(start + PIECE_BYTES)]);
                exchange.note_progress(piece.len());
                if exchange.backlog.fetch_sub(piece.len(), Relaxed) - piece.len() <= SMALL_BACKLOG_BYTES {
                    drained.notify_waiters();
                }
                yield Ok::<_, Infallible>(piece);
            }
        }
    };
    Response::from_parts(head, Body::from_stream(pieces))
}

async fn produce(exchange: &Exchange, body: Body, spool: mpsc::UnboundedSender<Bytes>, drained: &Notify) {
    let (is_whole, mut chunks) = (body.size_hint().exact().is_some(), body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        let Ok(bytes) = chunk else { return exchange.hangup.close() };
        let backlog = exchange.backlog.fetch_add(bytes.len(), Relaxed) + bytes.len();
        let is_small = backlog <= SMALL_BACKLOG_BYTES;
        let _client_is_gone = spool.send(if is_small { bytes } else { share(exchange, bytes) });
        if !is_small && !is_whole && backlog as u64 > exchange.account.needed() {
            exchange.account.park();
            loop {
                let drained = drained.notified();
                if exchange.backlog.load(Relaxed) <= SMALL_BACKLOG_BYTES {
                    break;
                }
                drained.await;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// The bytes that clients are waiting for.
#[derive(Clone, Default)]
pub(super) struct Copies {
    hasher: RandomState,
    table: Arc<Mutex<HashMap<u64, Weak<SharedCopy>>>>,
}

struct SharedCopy {
    bytes: Box<[u8]>,
    project: String,
    key: u64,
    copies: Copies,
    _held: Held,
}

struct Handle(Arc<SharedCopy>);

/// Returns the project's one copy of these bytes, which is counted until its last client has been sent it.
fn share(exchange: &Exchange, bytes: Bytes) -> Bytes {
    let (copies, project) = (&exchange.resources.copies, exchange.account.project());
    let (Copies { hasher, table }, sample) = (copies, bytes.len().min(SAMPLE_BYTES));
    let key = hasher.hash_one((project, bytes.len(), &bytes[..sample], &bytes[bytes.len() - sample..]));
    let known = table.lock().get(&key).and_then(Weak::upgrade);
    let copy = known.filter(|copy| copy.project == project && *copy.bytes == *bytes).unwrap_or_else(|| {
        let copy = Arc::new(SharedCopy {
            bytes: Box::from(&*bytes),
            project: project.to_owned(),
            key,
            copies: copies.clone(),
            _held: exchange.resources.memory.charge(project, (bytes.len() + COPY_OVERHEAD_BYTES) as u64),
        });
        table.lock().insert(key, Arc::downgrade(&copy));
        copy
    });
    Bytes::from_owner(Handle(copy))
}

impl AsRef<[u8]> for Handle {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Drop for SharedCopy {
    fn drop(&mut self) {
        let mut table = self.copies.table.lock();
        // Other bytes may have taken the place.
        if table.get(&self.key).is_some_and(|copy| copy.strong_count() == 0) {
            table.remove(&self.key);
        }
    }
}
