//! Notices when the broker has lost data, and keeps every process from working on what is left.
//!
//! `docs/internals/storage.md` describes the evidence. A loss is stored with its era, so only a new era ends it: a
//! restore, or [`Site::accept_loss`].

mod accept;
mod examine;
mod guard;
mod guarded;
mod scrub;
mod witness;

use std::{fmt, sync::Arc};

use everturn_base::{Host, Sequence, Task};
use everturn_broker::{Broker, Bucket, Upkeep};
use futures::future::{BoxFuture, join_all, try_join_all};
use serde::{Deserialize, Serialize};

use self::{
    guard::{Ears, Guard},
    guarded::Guarded,
    witness::{Shelf, Witness, last_if_kept},
};
use crate::{
    Config, Error, Journal, Layout, Result,
    open::{LAYOUT_KEY, ensure},
    scan::retry_briefly,
};

/// Reads how far the fleet has got in each partition. The answer may be stale, and may name a partition many times.
pub type ReadCursors = fn(Bucket) -> BoxFuture<'static, Result<Vec<(u32, Sequence)>>>;

/// What is wrong with one log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub log: String,
    pub problem: String,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has lost data: {}", self.log, self.problem)
    }
}

/// A journal's guard, which watches for as long as this is kept.
pub(crate) struct Watch {
    guard: Arc<Guard>,
    _task: Task,
}

/// The way to a journal on a real broker, which may have lost data.
#[derive(Clone)]
pub struct Site {
    pub host: Host,
    pub broker: Arc<dyn Upkeep>,
    pub config: Config,
    pub read_cursors: ReadCursors,
}

impl Site {
    /// Works like [`Journal::open`], but creates nothing in place of what was lost. A journal that has lost data opens
    /// too, so that it can say so, and takes no writes.
    pub async fn open(&self) -> Result<Journal> {
        let guard = match self.find().await? {
            Some(guard) => guard,
            None => self.create().await?,
        };
        guard.layout.require_current_format()?;
        self.broker.check_limits(&guard.names.every_log(self.broker.clone(), guard.layout, 0), false).await?;
        let ears = guard.listen_unless_scrubbed().await?;
        guard.examine().await?;
        if !guard.has_loss.get() {
            self.ensure_logs(&guard).await?;
            guard.establish().await?;
        }
        Ok(self.journal(guard, ears))
    }

    /// Works like [`Journal::open_existing`], and looks for lost data as [`Site::open`] does.
    pub async fn open_existing(&self) -> Result<Journal> {
        let guard = self.existing().await?;
        let ears = guard.listen_unless_scrubbed().await?;
        retry_briefly(|| guard.examine()).await?;
        Ok(self.journal(guard, ears))
    }

    /// Gives a journal that was just restored or upgraded its witness, so that a loss before the first start shows too.
    pub async fn establish_witness(&self) -> Result<()> {
        let establishing = async || {
            let guard = self.existing().await?;
            guard.examine().await?;
            guard.require_no_loss()?;
            guard.establish().await
        };
        retry_briefly(establishing).await
    }

    async fn create(&self) -> Result<Arc<Guard>> {
        let (config, names) = (&self.config, self.config.names()?);
        let logs = names.every_log(self.broker.clone(), config.new_layout()?, config.storage());
        self.broker.check_limits(&logs, true).await?;
        let layout = Journal::open(self.host.clone(), self.broker.clone(), config).await?.layout();
        Ok(Guard::new(self.broker.clone(), names, Witness::new(layout, config.storage()), self.read_cursors))
    }

    /// Makes the missing logs. Unless the settings name a size, each gets the one that it had.
    async fn ensure_logs(&self, guard: &Guard) -> Result<()> {
        let (config, known_bytes) = (&self.config, guard.known.lock().storage_bytes);
        let logs = guard.names.every_log(
            self.broker.clone(),
            guard.layout,
            config.storage_bytes.unwrap_or(known_bytes),
        );
        let broker: &dyn Broker = &*self.broker;
        let each = Vec::from_iter(
            logs.iter().map(|log| ensure(broker, log, config, config.storage_bytes.is_some())),
        );
        try_join_all(each).await.map(drop)
    }

    async fn read_layout(&self, bucket: &Bucket) -> Result<Option<Layout>> {
        let record = last_if_kept(&*self.broker, bucket.log(), &bucket.subject(LAYOUT_KEY)).await?;
        record
            .filter(|record| !record.payload.is_empty())
            .map(|record| self.config.accept(&record.payload))
            .transpose()
    }

    async fn existing(&self) -> Result<Arc<Guard>> {
        let missing = |cause: String| {
            Error::Unavailable(format!(
                "found no journal in the namespace {}: {cause}",
                self.config.namespace
            ))
        };
        match self.find().await {
            Ok(found) => found.ok_or_else(|| missing("it has no layout record".to_owned())),
            Err(Error::Unavailable(cause)) => Err(missing(cause)),
            Err(error) => Err(error),
        }
    }

    /// Returns a guard for the journal, unless the broker holds no trace of one.
    async fn find(&self) -> Result<Option<Arc<Guard>>> {
        let (names, broker) = (self.config.names()?, &*self.broker);
        let (bucket, secrets) = (names.bucket(self.broker.clone()), names.secrets(self.broker.clone()));
        let storage_bytes = self.config.storage();
        let known = if let Some(layout) = self.read_layout(&bucket).await? {
            Witness::new(layout, storage_bytes)
        } else {
            let shelves = Shelf::all(&names, &bucket, &secrets);
            let mut copies = Vec::new();
            for shelf in &shelves {
                copies.extend(shelf.read(broker).await?.0);
            }
            let has_logs =
                broker.find(&names.blobs()).await?.is_some() || broker.find(&names.shard(0)).await?.is_some();
            // A first start writes the layout before anything else, and may have done so meanwhile.
            match (self.read_layout(&bucket).await?, copies.into_iter().max_by_key(|copy| copy.layout.era)) {
                (Some(layout), _) => Witness::new(layout, storage_bytes),
                (None, Some(copy)) => Witness { losses: Default::default(), ..copy },
                (None, None) if has_logs => Witness {
                    is_layout_guessed: true,
                    ..Witness::new(self.config.new_layout()?, storage_bytes)
                },
                (None, None) if self.config.must_exist => {
                    Witness { is_everywhere: true, ..Witness::new(self.config.new_layout()?, storage_bytes) }
                }
                (None, None) => return Ok(None),
            }
        };
        Ok(Some(Guard::new(self.broker.clone(), names, known, self.read_cursors)))
    }

    fn journal(&self, guard: Arc<Guard>, ears: Ears) -> Journal {
        let (broker, names) = (Arc::new(Guarded(guard.clone())), guard.names.clone());
        let journal = Journal::new(self.host.clone(), broker, names, guard.layout);
        journal.0.watch.get_or_init(|| Watch { _task: self.host.spawn(guard.clone().watch(ears)), guard });
        journal
    }
}

impl Guard {
    async fn establish(&self) -> Result<()> {
        if self.known.lock().is_everywhere {
            return Ok(());
        }
        match self.save_everywhere().await {
            // A full log must not keep out the services that could clean it up.
            Err(Error::Full) => Ok(()),
            saved => saved,
        }
    }

    fn require_no_loss(&self) -> Result<()> {
        let losses = Vec::from_iter(self.losses().iter().map(Loss::to_string));
        if losses.is_empty() { Ok(()) } else { Err(Error::Damaged(losses.join("; "))) }
    }
}

/// Only a journal that a [`Site`] has opened can know of a loss.
impl Journal {
    fn guard(&self) -> Option<&Guard> {
        self.0.watch.get().map(|watch| &*watch.guard)
    }

    /// Returns whether this process knows of lost data. From then on, it can write nothing.
    pub fn has_loss(&self) -> bool {
        self.guard().is_some_and(|guard| guard.has_loss.get())
    }

    /// Fails with [`Error::Damaged`], which names the logs, if this process knows of lost data.
    pub fn require_no_loss(&self) -> Result<()> {
        self.guard().map_or(Ok(()), Guard::require_no_loss)
    }

    /// Ends when this process knows of lost data.
    pub async fn loss(&self) {
        match self.guard() {
            Some(guard) => guard.has_loss.wait_for(|has_loss| has_loss).await,
            None => std::future::pending().await,
        }
    }

    /// Examines the lasting logs now, and returns those that have lost data.
    pub async fn look_for_losses(&self) -> Result<Vec<Loss>> {
        let Some(guard) = self.guard() else { return Ok(Vec::new()) };
        if !guard.has_loss.get() {
            retry_briefly(|| guard.examine()).await?;
        }
        Ok(guard.losses())
    }

    /// Has the lasting logs examined in the background.
    pub fn suspect_loss(&self) {
        if let Some(guard) = self.guard() {
            guard.examine_soon.notify_one();
        }
    }

    /// Stores how far this process has seen the logs get, as evidence for those that come after it.
    pub async fn bear_witness(&self) -> Result<()> {
        match self.guard() {
            Some(guard) if !guard.has_loss.get() => guard.save_everywhere().await,
            _ => Ok(()),
        }
    }

    /// Returns why the broker refuses another feed, for each log of which it does.
    pub async fn refusals_of_feeds(&self) -> Vec<String> {
        let Some(guard) = self.guard() else { return Vec::new() };
        let logs = Vec::from_iter(guard.shards.iter().map(String::as_str).chain([guard.bucket.log()]));
        let refusals = join_all(logs.iter().map(|log| guard.broker.refusal_of_feed(log))).await;
        logs.iter().zip(refusals).filter_map(|(log, refusal)| Some(format!("{log}: {}", refusal?))).collect()
    }
}
