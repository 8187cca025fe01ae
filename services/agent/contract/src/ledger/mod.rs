//! The ledger sums up what each project's model calls have used, and outlives the conversations.
//!
//! The agent domain finds [`Charges`] in the commits that it is sent anyway, and adds them in batches. Each
//! month of a project has one *head* document, which holds the sums together with how far each partition has been
//! counted. It is replaced by one conditional write, so a commit counts once, whoever is handed it and how often.
//! `docs/internals/storage.md` describes what is stored.

mod budgets;
mod charges;
mod erasure;
mod month;
mod purging;
mod report;
mod rows;
mod runs;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use everturn_base::{Timestamp, retry::Backoff};
use everturn_journal::{Journal, Result, Stream};
use tokio::time::Instant;

pub(crate) use self::budgets::check_prices;
use self::month::Month;
pub use self::{
    budgets::{Budgets, MODEL_NOT_PRICED, PRICE_TOPIC, PriceAnswer, PriceQuestion, admit_message},
    charges::{Charged, Charges},
    report::{Group, Question, Report},
    rows::{Counts, Dimension},
};

/// How long a reading of a month is used for budgets.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// One project's ledger.
pub struct Ledger {
    stream: Stream,
    cache: Arc<Cache>,
}

#[derive(Default)]
struct Cache {
    /// The lock is held while a month is read, so that callers share one reading.
    months: tokio::sync::Mutex<BTreeMap<String, (Instant, Arc<Month>)>>,
    /// These are the sums of runs, which never change, by the run's name and the prefix of the keys.
    sums: parking_lot::Mutex<HashMap<(String, rows::Key), Counts>>,
}

impl Ledger {
    pub fn of(journal: &Journal, project: &str) -> Result<Self> {
        let stream = journal.tally(project, "usage")?;
        Ok(Self { cache: stream.attached(), stream })
    }

    /// Returns the ledger's own stream, which takes the usage of calls whose conversation was removed under them.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Adds the charges of commits that it has not counted yet. Those of each partition must be in order.
    pub async fn add(&self, commits: &[Arc<Charges>]) -> Result<()> {
        let mut by_month = BTreeMap::<&str, Vec<&Charges>>::new();
        for commit in commits {
            by_month.entry(commit.month()).or_default().push(commit);
        }
        for (name, commits) in by_month {
            let mut retries = Backoff::BROKER.start();
            // The write is conditional, so a reading of any age will do.
            let mut month = self.month(name, Duration::MAX).await?;
            while !self.add_to(&month, &commits).await? {
                retries.pause().await;
                month = self.month(name, Duration::ZERO).await?;
            }
        }
        Ok(())
    }

    /// Deletes the ledger of a project whose streams have all been removed. Their commits are no longer counted.
    pub async fn remove(&self, service: &str) -> Result<()> {
        self.stream.remove_tally(service).await
    }

    /// Returns a month as it was less than `age` ago.
    async fn month(&self, name: &str, age: Duration) -> Result<Arc<Month>> {
        let mut months = self.cache.months.lock().await;
        if let Some((_, month)) = months.get(name).filter(|(read_at, _)| read_at.elapsed() < age) {
            return Ok(month.clone());
        }
        let (read_at, month) = (Instant::now(), Arc::new(Month::read(&self.stream, name).await?));
        months.insert(name.to_owned(), (read_at, month.clone()));
        Ok(month)
    }

    async fn this_month(&self) -> Result<Arc<Month>> {
        let today = day_of(self.stream.journal().host().now());
        self.month(month_of(&today), TRUSTED_FOR).await
    }
}

/// Returns the day in UTC, such as `2027-01-31`.
fn day_of(time: Timestamp) -> String {
    time.to_string().chars().take("2027-01-31".len()).collect()
}

fn month_of(day: &str) -> &str {
    day.get(.."2027-01".len()).unwrap_or(day)
}
