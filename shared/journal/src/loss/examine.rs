//! Compares the lasting logs with the evidence of what they have held.
//!
//! The evidence is gathered before a log is looked at, so growth cannot be taken for a loss. A deposed leader or a
//! replica that is behind can still make a log look short. So a log is only a suspect at first, and one good answer
//! clears it. It has lost data if it looks wrong several times over, each time right after it has reached a quorum.

use std::time::Duration;

use everturn_base::Sequence;
use everturn_broker::{EVERYTHING, LogState};
use futures::future::join_all;
use prost::Message as _;

use super::{
    guard::Guard,
    witness::{Anchor, Mark, Witness},
};
use crate::{
    Error, Result,
    commit::Commit,
    layout::{ANY_AUDIENCE, FORMAT, Names},
    open::{LAYOUT_KEY, LayoutRecord},
};

const CONFIRMATIONS: u32 = 3;
const BETWEEN_CONFIRMATIONS: Duration = Duration::from_secs(1);

impl Guard {
    /// Looks for lost data, and records what it finds. It fails if it found none but could not look at everything.
    pub(super) async fn examine(&self) -> Result<()> {
        let mut unexamined = self.unexamined.lock().await;
        loop {
            // Marks move on while the broker is half back, and could pass over what is missing.
            let is_repeated = unexamined.is_some();
            let own = unexamined.get_or_insert_with(|| self.known.lock().clone()).clone();
            let examined = self.examine_against(own).await;
            if self.has_loss.get() {
                return Ok(());
            }
            examined?;
            *unexamined = None;
            if !is_repeated {
                return Ok(());
            }
        }
    }

    async fn examine_against(&self, own: Witness) -> Result<()> {
        // A log with no leader must not hide what another has lost, so each failure waits until the end.
        let (mut stored, mut failures) = (Witness::new(self.layout, 0), Vec::new());
        for read in join_all(self.shelves.iter().map(|shelf| shelf.read(&*self.broker))).await {
            match read {
                Ok((Some(copy), _)) if copy.layout.era == self.layout.era => stored.absorb(&copy),
                Ok((Some(copy), _)) if copy.layout.era > self.layout.era => {
                    let problem = "its layout is from before a restore; if that restore was yours, restart this process";
                    stored.losses.insert(self.bucket.log().to_owned(), problem.to_owned());
                }
                Ok(_) => {}
                Err(error) => failures.push(error),
            }
        }
        if !stored.losses.is_empty() {
            for (log, problem) in stored.losses {
                self.declare_loss(&log, problem);
            }
            return Ok(());
        }
        let mut implied = Witness::new(self.layout, 0);
        // An older format has no witness, but its first start made every log.
        let must_exist = own.is_everywhere || stored.is_everywhere || self.layout.format < FORMAT;
        failures.extend(self.infer_marks(&mut implied).await.err());

        let evidence = [own, stored, implied];
        let verdicts = join_all(self.logs().map(|log| self.examine_log(log, must_exist, &evidence))).await;
        if self.has_loss.get() {
            return self.record_loss().await;
        }
        failures.extend(verdicts.into_iter().filter_map(Result::err));
        if let Some(failure) = failures.pop() {
            return Err(failure);
        }
        self.known.lock().absorb(&evidence[1]);
        Ok(())
    }

    /// Adds the marks that the fleet's cursors imply for the shards, and the commits' epochs for the fleet's bucket.
    async fn infer_marks(&self, implied: &mut Witness) -> Result<()> {
        if self.broker.find(self.bucket.log()).await?.is_none() {
            return Ok(());
        }
        for (partition, cursor) in (self.read_cursors)(self.bucket.clone()).await? {
            implied.raise(&self.names.shard(self.layout.shard_of(partition)), Mark::at(cursor));
        }
        // A shard that does not answer is reported when its own turn comes.
        let lasts = join_all(self.shards.iter().map(|log| self.broker.last(log, EVERYTHING))).await;
        for last in lasts.into_iter().flatten().flatten() {
            let epochs = Commit::decode(last.payload).map(|commit| commit.epochs).unwrap_or_default();
            for epoch in epochs.values().filter(|epoch| epoch.era == self.layout.era.get()) {
                implied.raise(self.bucket.log(), Mark::at(epoch.key_revision().sequence()));
            }
        }
        Ok(())
    }

    async fn examine_log(&self, log: &str, must_exist: bool, evidence: &[Witness]) -> Result<()> {
        let reached = evidence.iter().map(|witness| witness.mark(log).sequence).max().unwrap_or_default();
        let mut confirmations = 0;
        loop {
            let mut state = self.broker.find(log).await?;
            if confirmations > 0 && state.is_some() {
                self.broker.reach_quorum(log).await?;
                state = self.broker.find(log).await?;
            }
            let problem = match state {
                None => (must_exist || reached > Sequence::ZERO).then(|| "it is missing".to_owned()),
                Some(LogState { last_sequence, .. }) if last_sequence < reached => {
                    Some(format!("it ends at {last_sequence}, although it had reached {reached}"))
                }
                Some(_) if self.is_shard(log) => self.problem_in_shard(log, evidence).await?,
                Some(_) => self.problem_on_shelf(log, evidence).await?,
            };
            let Some(problem) = problem else {
                self.suspects.lock().remove(log);
                self.note_sound(log, state);
                return Ok(());
            };
            self.suspects.lock().insert(log.to_owned());
            // Whoever asked for this examination may give up, and the log must not stay a suspect.
            self.examine_soon.notify_one();
            if self.is_being_scrubbed().await == Ok(true) {
                return Err(super::scrub::under_way());
            }
            if confirmations == CONFIRMATIONS {
                self.declare_loss(log, problem);
                return Ok(());
            }
            if confirmations > 0 {
                tokio::time::sleep(BETWEEN_CONFIRMATIONS).await;
            }
            confirmations += 1;
        }
    }

    fn note_sound(&self, log: &str, state: Option<LogState>) {
        let Some(state) = state else { return };
        let mut known = self.known.lock();
        known.raise(log, Mark::at(state.last_sequence));
        if log == self.bucket.log() {
            known.storage_bytes = Names::storage_bytes(state.max_bytes);
        }
    }

    async fn problem_in_shard(&self, log: &str, evidence: &[Witness]) -> Result<Option<String>> {
        for witness in evidence {
            let mark = witness.mark(log);
            if mark.print.is_some()
                && self
                    .broker
                    .read(log, EVERYTHING, mark.sequence, 1)
                    .await?
                    .iter()
                    .any(|it| mark.is_replaced_by(it))
            {
                return Ok(Some(format!(
                    "its commit {} was lost, and another has taken its place",
                    mark.sequence
                )));
            }
            if let Some(anchor) = witness.anchors.get(log)
                && !self.holds(log, anchor).await?
            {
                return Ok(Some("it was purged or made anew: its first commit is gone".to_owned()));
            }
        }
        Ok(None)
    }

    async fn holds(&self, log: &str, Anchor { address, mark }: &Anchor) -> Result<bool> {
        let commits = self.names.commits(ANY_AUDIENCE, address);
        Ok(match self.broker.read(log, &commits, Sequence::FIRST, 1).await?.pop() {
            Some(first) if first.sequence <= mark.sequence => !mark.is_replaced_by(&first),
            Some(first) => Commit::decode(first.payload).is_ok_and(|commit| commit.is_tombstone()),
            // A replica that is catching up may have nothing yet.
            None => self.broker.last(log, &commits).await?.is_some(),
        })
    }

    async fn problem_on_shelf(&self, log: &str, evidence: &[Witness]) -> Result<Option<String>> {
        if log == self.bucket.log() {
            let Some(record) = self.bucket.get(LAYOUT_KEY).await?.value else {
                return Ok(Some("it was purged or made anew: the journal's layout is gone".to_owned()));
            };
            let found = LayoutRecord::decode(&record)?.layout;
            if (crate::Layout { format: self.layout.format, ..found }) != self.layout {
                return Ok(Some(
                    "it holds another journal now; if you restored that, restart this process".to_owned(),
                ));
            }
        }
        let shelf = self.shelves.iter().find(|shelf| shelf.log == log);
        let shelf = shelf.ok_or_else(|| Error::Damaged(format!("{log} is not a lasting log")))?;
        let is_gone = evidence.iter().any(|witness| witness.is_everywhere)
            && shelf.read(&*self.broker).await?.0.is_none_or(|copy| copy.layout.era < self.layout.era);
        Ok(is_gone.then(|| "it was purged or made anew: what it held from the start is gone".to_owned()))
    }
}
