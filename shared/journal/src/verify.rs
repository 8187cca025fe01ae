//! Checks a whole journal against its own rules. It trusts no index and no checkpoint.

use std::collections::{BTreeMap, HashSet};

use everturn_base::{Author, Offset, Sequence, StoredEvent, StreamId};
use everturn_broker::EVERYTHING;
use serde::{Deserialize, Serialize};

use crate::{
    Epoch, Error, Journal, Loss, Result,
    commit::Commit,
    index::fingerprint,
    layout::{ANY_AUDIENCE, Names},
    sync::READ_COMMITS,
};

const FLAWS_SHOWN: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub streams: u64,
    pub commits: u64,
    pub events: u64,
    pub settled_obligations: u64,
    /// This counts the obligations that are not yet settled. That is no flaw while workers are busy or timers
    /// wait.
    pub open_obligations: u64,
    pub flaw_count: u64,
    /// This lists the first hundred flaws.
    pub flaws: Vec<Flaw>,
    /// Each of these logs counts as a flaw. If there is one, no commit was read.
    #[serde(default)]
    pub losses: Vec<Loss>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Flaw {
    pub stream: String,
    pub offset: u64,
    pub problem: String,
}

#[derive(Default)]
struct Seen {
    offset: Offset,
    epochs: BTreeMap<String, Epoch>,
    keys: HashSet<u128>,
    /// These are the unsettled events whose type ends in `-requested`. The flag says whether each is known to be
    /// an obligation.
    requests: BTreeMap<u64, bool>,
}

impl Verification {
    fn flaw(&mut self, stream: &dyn ToString, offset: Offset, problem: String) {
        self.flaw_count += 1;
        if self.flaws.len() < FLAWS_SHOWN {
            self.flaws.push(Flaw { stream: stream.to_string(), offset: offset.get(), problem });
        }
    }

    fn check_commit(&mut self, id: &StreamId, seen: &mut Seen, commit: &Commit) {
        let offset = commit.first_offset();
        if offset != seen.offset.next() && !(commit.is_tombstone() && offset > seen.offset) {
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
            self.flaw(id, event.position(), format!("the key {key:?} is used twice"));
        }
        // The types of other events can end this way too, as a cancellation's does. Such a request counts only
        // once a processor has taken it up.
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
                None => self.flaw(
                    id,
                    event.position(),
                    format!("it starts {request}, which is not an open request"),
                ),
            }
        }
        if event.event_type.ends_with("-settled")
            && let Some(About { request }) = about()
        {
            match seen.requests.remove(&request) {
                Some(_) => self.settled_obligations += 1,
                None => self.flaw(
                    id,
                    event.position(),
                    format!("it settles {request}, which is not an open request"),
                ),
            }
        }
    }
}

impl Journal {
    /// Reads every commit once. Its memory grows with one shard's streams and keys.
    pub async fn verify(&self) -> Result<Verification> {
        let mut report = Verification { losses: self.look_for_losses().await?, ..Verification::default() };
        if !report.losses.is_empty() {
            report.flaw_count = report.losses.len() as u64;
            return Ok(report);
        }
        for shard in 0..self.layout().shards {
            self.verify_shard(shard, &mut report).await?;
        }
        Ok(report)
    }

    async fn verify_shard(&self, shard: u32, report: &mut Verification) -> Result<()> {
        let log = self.names().shard(shard);
        // The catalogue is read first, so that it names no commit beyond the head.
        let catalogued = self.catalogued(shard).await?;
        let head = self.broker().last(&log, EVERYTHING).await?.map_or(Sequence::ZERO, |last| last.sequence);
        let (mut streams, mut position) = (BTreeMap::<StreamId, Seen>::new(), Sequence::ZERO);
        while position < head {
            for message in self.read_known(&log, EVERYTHING, position.next(), READ_COMMITS).await? {
                position = message.sequence;
                let Some(id) = self.layout().stream_at(Names::rest(&message.subject)) else {
                    report.flaw(
                        &message.subject,
                        Offset::ZERO,
                        "this subject belongs to no stream".to_owned(),
                    );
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
                    Ok(events) => {
                        for event in &events {
                            report.check_event(&id, seen, event);
                        }
                    }
                    Err(Error::Damaged(problem)) => report.flaw(&id, seen.offset, problem),
                    Err(error) => return Err(error),
                }
            }
        }
        for (id, sequence) in catalogued {
            // A stream whose commits were purged meanwhile has a tombstone beyond the head.
            let commits = self.names().commits(ANY_AUDIENCE, &self.layout().address(&id));
            if sequence <= head
                && !streams.contains_key(&id)
                && self.broker().last(&log, &commits).await?.is_none()
            {
                report.flaw(
                    &id,
                    Offset::ZERO,
                    format!("the catalogue lists it, but {log} holds none of its commits"),
                );
            }
        }
        report.streams += streams.len() as u64;
        report.open_obligations +=
            streams.values().flat_map(|seen| seen.requests.values()).filter(|is| **is).count() as u64;
        Ok(())
    }
}
