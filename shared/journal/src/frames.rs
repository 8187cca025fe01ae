//! Follows an attempt's frames. All the readers in a process share one subscription, and none can make it pile up.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_base::{Host, Task};
use futures::StreamExt;
use tokio::sync::{OnceCell, broadcast};

use crate::{Frame, Live, Result, Stream, memory};

/// How soon frames that went missing are looked for again.
const REPAIR_PAUSE: Duration = Duration::from_millis(500);
/// Announced frames are passed on in pieces of this size at most.
const PIECE_BYTES: usize = 4096;
/// A reader that falls further behind than this many pieces misses them, and reads them from the broker later.
const PIECES_BEHIND: usize = 32;

/// The subscriptions to a stream's attempts, by request and attempt.
pub(crate) type Subscriptions = HashMap<(u64, u32), Weak<Subscription>>;

/// `None` means that frames may have been missed.
type Announced = Option<Frame>;

#[derive(Default)]
pub(crate) struct Subscription(OnceCell<(broadcast::Sender<Announced>, Task)>);

impl Subscription {
    async fn join(&self, host: &Host, live: &Live) -> Result<broadcast::Receiver<Announced>> {
        let subscribing = async || {
            let (mut frames, sender) = (live.subscribe().await?, broadcast::Sender::new(PIECES_BEHIND));
            let readers = sender.clone();
            let forwarding = host.spawn(async move {
                while let Some(announced) = frames.next().await {
                    match announced {
                        Some(frame) => pieces(&frame).for_each(|piece| drop(readers.send(Some(piece)))),
                        None => drop(readers.send(None)),
                    }
                }
            });
            Ok::<_, crate::Error>((sender, forwarding))
        };
        Ok(self.0.get_or_try_init(subscribing).await?.0.subscribe())
    }
}

fn pieces(frame: &Frame) -> impl Iterator<Item = Frame> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let start = done;
        done = frame.text.floor_char_boundary(start + PIECE_BYTES);
        let at = frame.at.saturating_add(start as u64);
        (done > start).then(|| Frame { at, text: frame.text[start..done].to_owned() })
    })
}

impl Stream {
    /// Yields an attempt's frames from the first on, some of them more than once. Frames that are permanently lost
    /// leave a gap.
    pub fn frames(&self, request: u64, attempt: u32) -> impl futures::Stream<Item = Frame> + use<> {
        let (host, live) = (self.host().clone(), self.live(request, attempt));
        let subscription = self.subscription_to(request, attempt);
        async_stream::stream! {
            let mut patience = REPAIR_PAUSE;
            let size = |frames: &Vec<Frame>| frames.iter().map(|frame| frame.text.len()).sum();
            loop {
                if let Ok(mut announced) = subscription.join(&host, &live).await
                    && let Ok(stored) = memory::counted(|| live.stored(), size).await
                {
                    let mut end = 0;
                    for frame in stored {
                        end = frame.at.saturating_add(frame.text.len() as u64);
                        yield frame;
                    }
                    memory::rest();
                    // The replica that answered may be behind, and only a frame that follows on shows that it was not.
                    let Ok(mut next) = tokio::time::timeout(patience, announced.recv()).await else {
                        patience *= 4;
                        continue;
                    };
                    while let Ok(Some(frame)) = next {
                        let follows = frame.at <= end;
                        end = end.max(frame.at.saturating_add(frame.text.len() as u64));
                        yield frame;
                        if !follows {
                            break;
                        }
                        next = announced.recv().await;
                    }
                }
                tokio::time::sleep(REPAIR_PAUSE).await;
            }
        }
    }

    fn subscription_to(&self, request: u64, attempt: u32) -> Arc<Subscription> {
        let mut subscriptions = self.0.attempts.lock();
        subscriptions.retain(|_, subscription| subscription.strong_count() > 0);
        let subscription = subscriptions.get(&(request, attempt)).and_then(Weak::upgrade).unwrap_or_default();
        subscriptions.insert((request, attempt), Arc::downgrade(&subscription));
        subscription
    }
}
