//! One task a shard: it opens newly taken partitions, and hands their commits to the roster.

use std::sync::Arc;

use everturn_base::retry::Backoff;
use everturn_journal::Error;
use futures::StreamExt;

use super::{partition::Pace, roster::Roster};

/// Returns only an error that must stop the worker.
pub(super) async fn follow(roster: Arc<Roster>, shard: u32) -> Error {
    let streams: Vec<_> = roster.domain.processors.iter().map(|processor| processor.streams()).collect();
    loop {
        let moved = roster.moves[shard as usize].notified();
        if let Err(error) = open_partitions(&roster, shard).await {
            return error;
        }
        let [live, catching_up] = roster.restart_feeds(shard);
        let feed = async |pace, (partitions, after): (Vec<u32>, u64)| {
            if !partitions.is_empty() {
                let domain = roster.domain.clone();
                let is_awaited = move |streams, event_type: &_| domain.is_woken_by(streams, event_type);
                let mut feed = roster.journal.feed(shard, &partitions, &streams, after, is_awaited);
                while let Some(delivery) = feed.next().await {
                    roster.deliver(shard, pace, &delivery);
                    roster.room_to_wait(pace).await;
                    tokio::task::coop::consume_budget().await;
                }
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = moved => {}
            () = feed(Pace::Live, live) => {}
            () = feed(Pace::CatchingUp, catching_up) => {}
        }
    }
}

async fn open_partitions(roster: &Arc<Roster>, shard: u32) -> Result<(), Error> {
    let taken = roster.unopened(shard);
    if taken.is_empty() {
        return Ok(());
    }
    let reading_head = async {
        let mut retries = Backoff::BROKER.start();
        loop {
            match roster.journal.shard_head(shard).await {
                // A deposed leader may answer too, so one low answer is not yet proof.
                Ok(head) if roster.highest_cursor(shard) <= head => return Ok(head),
                Ok(head) if retries.failures() > 16 => {
                    return Err(Error::Damaged(format!(
                        "shard {shard} ends at {head}, before this domain's cursor: the broker has lost commits"
                    )));
                }
                Ok(_) | Err(Error::Unavailable(_)) => retries.pause().await,
                Err(error) => return Err(error),
            }
        }
    };
    let (entries, head) = futures::join!(roster.due.load(&taken), reading_head);
    roster.open(shard, &taken, entries, head?);
    Ok(())
}
