//! Runs one task for each shard, which opens newly taken partitions and hands their commits to the
//! [`StreamTable`].

use std::{pin::pin, sync::Arc};

use everturn_base::{KeyRevision, Sequence, retry::Backoff};
use everturn_journal::{Error, FeedItem};
use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
};

use super::{partition::Pace, table::StreamTable};

/// Follows a shard. It returns only with an error that must stop the worker.
pub(super) async fn follow(table: Arc<StreamTable>, shard: u32) -> Error {
    let selections = table.domain.selections();
    let feed = async |pace, (partitions, after): (Vec<u32>, Sequence)| {
        if !partitions.is_empty() {
            let mut feed = table.journal.feed(shard, &partitions, &selections, after);
            while let Some(item) = feed.next().await {
                match item {
                    FeedItem::Commit(delivery) => {
                        table.deliver(pace, &delivery);
                        table.pass(shard, pace, delivery.position());
                    }
                    FeedItem::Passed(sequence) => table.pass(shard, pace, sequence),
                }
                table.room_to_wait(pace).await;
                tokio::task::coop::consume_budget().await;
            }
        }
        std::future::pending::<()>().await;
    };
    // Loading a partition's entries can take long, so it goes on beside the feeds of those that are open.
    let mut opening = pin!(Fuse::terminated());
    loop {
        let moved = table.moves[shard as usize].notified();
        let taken = table.unopened(shard);
        if opening.is_terminated() && !taken.is_empty() {
            opening.set(open_partitions(&table, shard, taken).fuse());
        }
        let [live, catching_up] = table.restart_feeds(shard);
        tokio::select! {
            biased;
            () = moved => {}
            opened = &mut opening => {
                if let Err(error) = opened {
                    return error;
                }
            }
            () = feed(Pace::Live, live) => {}
            () = feed(Pace::CatchingUp, catching_up) => {}
        }
    }
}

async fn open_partitions(
    table: &Arc<StreamTable>,
    shard: u32,
    taken: Vec<(u32, KeyRevision)>,
) -> Result<(), Error> {
    let reading_head = async {
        let mut retries = Backoff::BROKER.start();
        loop {
            let cursor = table.highest_cursor(shard);
            match table.journal.shard_head(shard).await {
                // A deposed leader may answer too, so one low answer is not yet proof.
                Ok(head) if cursor <= head => return Ok(head),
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
    let (entries, head) = futures::join!(table.due.load(&taken), reading_head);
    table.open(shard, &taken, entries, head?);
    Ok(())
}
