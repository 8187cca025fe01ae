//! Checking a whole journal against its own rules. It trusts no index and no checkpoint.

use std::collections::{BTreeMap, HashSet};

use everturn_base::{Author, StoredEvent, StreamId};
use serde::{Deserialize, Serialize};

use crate::{
    Epoch, Error, Journal, Result,
    commit::Commit,
    index::fingerprint,
    layout::{Names, Space},
    sync::READ_COMMITS,
};

const FLAWS_SHOWN: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub streams: u64,
    pub commits: u64,
    pub events: u64,
    pub settled_obligations: u64,
    /// Requested and not yet settled. That is no flaw while workers are busy or timers wait.
    pub open_obligations: u64,
    pub flaw_count: u64,
    /// The first hundred.
    pub flaws: Vec<Flaw>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Flaw {
    pub stream: String,
    pub offset: u64,
    pub problem: String,
}

#[derive(Default)]
struct Seen {
    offset: u64,
    epochs: BTreeMap<String, Epoch>,
    keys: HashSet<u128>,
    /// Unsettled events whose type ends in `-requested`, and whether each is known to be an obligation.
    requests: BTreeMap<u64, bool>,
}

impl Verification {
    fn flaw(&mut self, stream: &dyn ToString, offset: u64, problem: String) {
        self.flaw_count += 1;
        if self.flaws.len() < FLAWS_SHOWN {
            self.flaws.push(Flaw { stream: stream.to_string(), offset, problem });
        }
    }

    fn check_commit(&mut self, id: &StreamId, seen: &mut Seen, commit: &Commit) {
        let offset = commit.first_offset;
        if offset != seen.offset + 1 && !(commit.is_tombstone() && offset > seen.offset) {
            self.flaw(id, offset, format!("it follows offset {}", seen.offset));
        }
        for (domain, epoch) in &seen.epochs {
            if commit.epochs.get(domain).is_none_or(|later| later < epoch) {
                self.flaw(id, offset, format!("the epoch of {domain} falls"));
            }
        }
        if commit.is_tombstone() {
            *seen = Seen::default();
        }
        seen.offset = commit.last_offset();
        seen.epochs.clone_from(&commit.epochs);
        self.commits += 1;
        self.events += u64::from(commit.count);
    }

    fn check_event(&mut self, id: &StreamId, seen: &mut Seen, event: &StoredEvent) {
        #[derive(Deserialize)]
        struct About {
            request: u64,
        }
        if let Some(key) = &event.key
            && let Ok(print) = fingerprint(&event.author, key, &event.event_type, &event.payload)
            && !seen.keys.insert(print.key)
        {
            self.flaw(id, event.offset, format!("the key {key:?} is used twice"));
        }
        // Others' types can end so too, as a cancellation's does. Such a request counts only once a processor has taken it up.
        if event.event_type.ends_with("-requested") {
            let is_obligation = matches!(event.author, Author::Processor(_))
                && !event.event_type.ends_with("/cancel-requested");
            seen.requests.insert(event.offset, is_obligation);
        }
        let about = || event.payload.decode::<About>().ok().filter(|_| event.author != Author::Client);
        if event.event_type.ends_with("-started")
            && let Some(About { request }) = about()
        {
            match seen.requests.get_mut(&request) {
                Some(is_obligation) => *is_obligation = true,
                None => {
                    self.flaw(id, event.offset, format!("it starts {request}, which is not an open request"))
                }
            }
        }
        if event.event_type.ends_with("-settled")
            && let Some(About { request }) = about()
        {
            match seen.requests.remove(&request) {
                Some(_) => self.settled_obligations += 1,
                None => {
                    self.flaw(id, event.offset, format!("it settles {request}, which is not an open request"))
                }
            }
        }
    }
}

impl Journal {
    /// Reads every commit once. Its memory grows with one shard's streams and keys.
    pub async fn verify(&self) -> Result<Verification> {
        let mut report = Verification::default();
        for shard in 0..self.layout().shards {
            self.verify_shard(shard, &mut report).await?;
        }
        Ok(report)
    }

    async fn verify_shard(&self, shard: u32, report: &mut Verification) -> Result<()> {
        let (log, all) = (self.names().shard(shard), self.names().subject(Space::Journal, ">"));
        let head = self.broker().last(&log, &all).await?.map_or(0, |last| last.sequence);
        let (mut streams, mut position) = (BTreeMap::<StreamId, Seen>::new(), 0);
        while position < head {
            for message in self.read_known(&log, &all, position + 1, READ_COMMITS).await? {
                position = message.sequence;
                let Some(id) = self.layout().stream_at(Names::rest(&message.subject)) else {
                    report.flaw(&message.subject, 0, "this subject belongs to no stream".to_owned());
                    continue;
                };
                let seen = streams.entry(id.clone()).or_default();
                let reading = async {
                    let commit = Commit::parse(&message.payload)?;
                    report.check_commit(&id, seen, &commit);
                    match commit.spilled {
                        None => commit.events(&commit.body),
                        Some(_) => self.stream(&id).events_of(&commit).await,
                    }
                };
                match reading.await {
                    Ok(events) => events.iter().for_each(|event| report.check_event(&id, seen, event)),
                    Err(Error::Damaged(problem)) => report.flaw(&id, seen.offset, problem),
                    Err(error) => return Err(error),
                }
            }
        }
        report.streams += streams.len() as u64;
        report.open_obligations +=
            streams.values().flat_map(|seen| seen.requests.values()).filter(|is| **is).count() as u64;
        Ok(())
    }
}
