//! Removes erased text from the brokers' disks, by rewriting every log that has held content.
//!
//! A log is absent or incomplete while it is rewritten, so a key in the fleet's bucket keeps every process out. A
//! process first listens for the roll call and then reads that key, and a scrub does the reverse, so one of the two
//! always notices the other.

use std::time::Duration;

use bytes::Bytes;
use everturn_broker::{Expect, Write};

use super::{
    Site,
    guard::{Ears, Guard},
    witness::last_if_kept,
};
use crate::{Error, Journal, Result, backup::overwrite, layout::Names, scan::retry_briefly};

const SCRUBBING_KEY: &str = "scrubbing";
/// A service that is starting listens for a moment without answering, so the roll is called this many times.
const ROLL_CALLS: u32 = 4;
const ROLL_CALL_TIME: Duration = Duration::from_secs(2);

pub(super) fn under_way() -> Error {
    Error::Unavailable("the journal is being scrubbed: wait for `everturn scrub`, or run it again".to_owned())
}

impl Guard {
    pub(super) async fn is_being_scrubbed(&self) -> Result<bool> {
        let mark =
            last_if_kept(&*self.broker, self.bucket.log(), &self.bucket.subject(SCRUBBING_KEY)).await?;
        Ok(mark.is_some_and(|mark| !mark.payload.is_empty()))
    }

    pub(super) async fn listen_unless_scrubbed(&self) -> Result<Ears> {
        // The first look keeps a service that waits for a scrub from being counted as running.
        if !self.is_being_scrubbed().await? {
            let ears = self.listen().await?;
            if !self.is_being_scrubbed().await? {
                return Ok(ears);
            }
        }
        Err(under_way())
    }

    async fn is_anybody_running(&self) -> Result<bool> {
        for _ in 0..ROLL_CALLS {
            let asking = self.broker.ask(self.roll_call_subject(), Bytes::new());
            if let Ok(answer) = tokio::time::timeout(ROLL_CALL_TIME, asking).await {
                return Ok(answer?.is_some());
            }
        }
        Ok(true)
    }

    /// A broker that is away would keep its old files.
    async fn require_every_replica(&self) -> Result<()> {
        for log in self.logs() {
            let state = self.broker.state(log).await?;
            if state.current_replicas < state.replicas {
                return Err(Error::Unavailable(format!(
                    "a replica of {log} is down or behind, and could not be scrubbed"
                )));
            }
        }
        Ok(())
    }
}

impl Site {
    /// Rewrites the shards, the blobs and the secrets, and drops the checkpoints. It tells `report` of each log before
    /// it begins on that. It refuses while anything else uses the journal. If it is interrupted, run it again.
    pub async fn scrub(&self, report: impl Fn(&str)) -> Result<()> {
        let guard = self.existing().await?;
        guard.layout.require_current_format()?;
        let (broker, bucket, names) = (&guard.broker, &guard.bucket, &guard.names);
        let logs = Vec::from_iter(guard.logs().filter(|log| *log != bucket.log()).cloned());
        let is_resumed = guard.is_being_scrubbed().await?;
        if !is_resumed {
            retry_briefly(|| guard.examine()).await?;
            guard.require_no_loss()?;
            retry_briefly(|| guard.require_every_replica()).await?;
            retry_briefly(|| guard.establish()).await?;
            overwrite(bucket, SCRUBBING_KEY, &Bytes::from_static(b"true")).await?;
        }
        if guard.is_anybody_running().await? {
            if !is_resumed {
                overwrite(bucket, SCRUBBING_KEY, &Bytes::new()).await?;
            }
            let why = "a service or a command is using the journal: stop them all, and scrub again";
            return Err(Error::Misconfigured(why.to_owned()));
        }
        let _answering = self.host.spawn(guard.clone().answer_roll_calls(guard.listen().await?.roll_calls));

        let journal = Journal::new(self.host.clone(), broker.clone(), names.clone(), guard.layout);
        let mut outcome = Ok(());
        for log in &logs {
            report(log);
            outcome = retry_briefly(|| rewrite(&guard, &journal, log)).await;
            if outcome.is_err() {
                break;
            }
        }
        // Even after a failure, such as a lack of room for a copy, the services may start if every log is whole.
        for log in &logs {
            retry_briefly(async || Ok(broker.finish_rewrite(log).await?)).await?;
        }
        let checkpoints = names.checkpoints();
        report(&checkpoints);
        let bucket_bytes = retry_briefly(async || Ok(broker.state(bucket.log()).await?)).await?.max_bytes;
        guard.known.lock().storage_bytes = Names::storage_bytes(bucket_bytes);
        retry_briefly(async || Ok(broker.delete(&checkpoints).await?)).await?;
        retry_briefly(|| self.ensure_logs(&guard)).await?;
        overwrite(bucket, SCRUBBING_KEY, &Bytes::new()).await?;
        outcome
    }
}

async fn rewrite(guard: &Guard, journal: &Journal, log: &str) -> Result<()> {
    let broker = &guard.broker;
    broker.finish_rewrite(log).await?;
    let state = broker.state(log).await?;
    if state.messages == state.last_sequence.get() {
        // Nothing was ever deleted from it.
        return Ok(());
    }
    // A copy would not keep the sequences of deleted messages at the end. A shard always ends with a commit.
    if let Some(shelf) = guard.shelves.iter().find(|shelf| shelf.log == log) {
        let own = || serde_json::to_vec(&*guard.known.lock()).unwrap_or_default().into();
        let payload = broker.last(log, &shelf.subject).await?.map_or_else(own, |stored| stored.payload);
        let write =
            Write { subject: shelf.subject.clone(), payload, expect: Expect::Anything, ..Write::default() };
        journal.write_even_if_full(log, || broker.write(write.clone())).await?;
    }
    Ok(broker.rewrite(log).await?)
}
