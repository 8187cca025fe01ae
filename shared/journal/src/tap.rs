//! Publishes the text that an attempt streams.

use std::{sync::Arc, time::Duration};

use everturn_base::{Host, Task, limits};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{Coalescer, Frame, Lease, Live, Result};

/// The most text that one frame holds.
pub const FRAME_BYTES: usize = 64 * 1024;
/// A frame costs the broker the same whatever its size. So each attempt that streams adds this to the pause
/// between the frames of every attempt, and a busy process sends larger frames instead of more.
const PAUSE_A_PRODUCER: Duration = Duration::from_micros(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Takes one attempt's text from any loop, and never makes that loop wait.
///
/// Publishing stops when the last clone is dropped. The settlement carries the whole text.
#[derive(Clone)]
pub struct Tap {
    shared: Arc<Shared>,
    publisher: Arc<Task>,
}

#[derive(Default)]
struct Shared {
    text: Mutex<String>,
    grown: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the output is longer than {} bytes", limits::OUTPUT_BYTES)]
pub struct TooLong;

impl Tap {
    /// Starts publishing. With a lease, frames go out only while it is held.
    pub fn new(host: &Host, live: Live, lease: Option<Lease>, coalescer: impl Coalescer) -> Self {
        let shared = Arc::new(Shared::default());
        Self { publisher: Arc::new(host.spawn(publish(shared.clone(), live, lease, coalescer))), shared }
    }

    pub fn push(&self, delta: &str) -> std::result::Result<(), TooLong> {
        let mut text = self.shared.text.lock();
        if text.len() + delta.len() > limits::OUTPUT_BYTES {
            return Err(TooLong);
        }
        text.push_str(delta);
        self.shared.grown.notify_one();
        Ok(())
    }

    /// Stops publishing, for every clone.
    pub fn close(&self) {
        self.publisher.abort();
    }

    pub fn text(&self) -> String {
        self.shared.text.lock().clone()
    }

    pub fn is_empty(&self) -> bool {
        self.shared.text.lock().is_empty()
    }
}

async fn publish(shared: Arc<Shared>, live: Live, lease: Option<Lease>, mut coalescer: impl Coalescer) {
    let (mut at, mut last_frame, mut producer) = (0, None::<Instant>, None);
    loop {
        let pending = shared.text.lock().len() - at;
        if pending == 0 {
            shared.grown.notified().await;
            continue;
        }
        let (count, since) =
            (producer.get_or_insert_with(|| live.producer()).count(), last_frame.map(|sent| sent.elapsed()));
        if let Some(since) = since.filter(|_| pending < FRAME_BYTES)
            && let Some(rest) = pause_among(count).checked_sub(since).filter(|rest| !rest.is_zero())
        {
            tokio::time::sleep(rest).await;
            continue;
        }
        let hold = coalescer.hold(pending, since);
        if !hold.is_zero() && tokio::time::timeout(hold, shared.grown.notified()).await.is_ok() {
            continue;
        }
        if let Some(lease) = &lease {
            lease.held().await;
        }
        let text = {
            let text = shared.text.lock();
            text[at..text.floor_char_boundary(at + FRAME_BYTES)].to_owned()
        };
        let frame = Frame { at: at as u64, text };
        live.publish(&frame).await;
        at += frame.text.len();
        last_frame = Some(Instant::now());
    }
}

/// Returns the pause between frames. It is rounded down to whole milliseconds, so a few producers do not pause at
/// all.
fn pause_among(count: usize) -> Duration {
    let pause = PAUSE_A_PRODUCER.saturating_mul(u32::try_from(count).unwrap_or(u32::MAX)).min(LONGEST_PAUSE);
    Duration::from_millis(pause.as_millis() as u64)
}

/// Returns an attempt's text as far as the broker holds it without a gap.
pub async fn stored_text(live: &Live) -> Result<String> {
    let mut text = String::new();
    for frame in live.stored().await? {
        if frame.at == text.len() as u64 {
            text.push_str(&frame.text);
        }
    }
    Ok(text)
}
