//! Goes on with what a loss has left, as if that had been restored from a backup.
//!
//! A new era makes the workers treat all open work as they do after a restore, and makes their epochs outrank the old
//! ones. Whatever names a sequence that may be gone is dropped first. The loss stays in force until the last write.

use everturn_base::Sequence;
use everturn_broker::EVERYTHING;
use serde_json::Value;

use super::{Loss, Site};
use crate::{
    Error, Journal, Layout, Origin, Result,
    backup::overwrite,
    layout::FORMAT,
    open::{LAYOUT_KEY, LayoutRecord},
    scan::{Scan, retry_briefly},
};

/// A backup leaves out the keys that begin like this too.
const REBUILT_KEYS: [&str; 5] = ["worker", "partition", "due", "stored", "counted"];

impl Site {
    /// Accepts the losses, and returns them. `mend` runs once every log exists again, before any service can work, and
    /// must be safe to repeat, as all of this is.
    pub async fn accept_loss(&self, mend: impl AsyncFnOnce(&Journal) -> Result<()>) -> Result<Vec<Loss>> {
        let guard = self.existing().await?;
        let _ears = guard.listen_unless_scrubbed().await?;
        retry_briefly(|| guard.examine()).await?;
        let losses = guard.losses();
        let known = guard.known.lock().clone();
        if losses.is_empty() {
            return Ok(losses);
        }
        if known.is_layout_guessed {
            let why =
                "every record of the journal's layout is lost, so the only way on is to restore a backup";
            return Err(Error::Misconfigured(why.to_owned()));
        }
        // Making the missing logs again would otherwise remove some of the evidence.
        retry_briefly(|| guard.record_loss()).await?;
        let layout = Layout { era: known.layout.next_era(self.host.now()), ..known.layout };
        retry_briefly(|| self.ensure_logs(&guard)).await?;
        let journal = Journal::new(self.host.clone(), self.broker.clone(), guard.names.clone(), layout);
        retry_briefly(|| journal.drop_what_is_derived()).await?;
        journal.lower_activations().await?;
        mend(&journal).await?;
        journal.count_everything().await?;
        // An older format's journal now has this one's logs, which `everturn upgrade` goes on from.
        let record = LayoutRecord {
            origin: Some(Origin { era: known.layout.era, whole_until: None }),
            is_upgrading: layout.format < FORMAT,
            ..LayoutRecord::complete(Layout { format: FORMAT, ..layout })
        };
        overwrite(&journal.bucket(), LAYOUT_KEY, &record.encode()?.into()).await?;
        self.establish_witness().await?;
        Ok(losses)
    }
}

impl Journal {
    async fn drop_what_is_derived(&self) -> Result<()> {
        let (names, broker, bucket) = (self.names(), &self.0.broker, self.bucket());
        for key in REBUILT_KEYS {
            broker.purge(bucket.log(), &bucket.subject(&format!("{key}.>")), None).await?;
        }
        let catalogues = (0..self.layout().shards).map(|shard| names.catalogue(shard));
        for log in catalogues.chain([names.checkpoints(), names.live()]) {
            broker.purge(&log, EVERYTHING, None).await?;
        }
        Ok(())
    }

    /// A processor ignores the commits up to its activation, so that must not lie beyond a shard's end.
    async fn lower_activations(&self) -> Result<()> {
        let (bucket, ends) = (self.bucket(), self.shard_heads().await?);
        let (log, filter) = (bucket.log().to_owned(), bucket.subject("activation.>"));
        let mut scan = Scan { journal: self, log, filter, after: Sequence::ZERO, until: Sequence::MAX };
        while let Some(messages) = scan.next().await? {
            for message in messages {
                let Ok(stored) = serde_json::from_slice::<Value>(&message.payload) else { continue };
                let mut lowered = stored.clone();
                let heads = lowered.get_mut("heads").and_then(Value::as_array_mut).into_iter().flatten();
                for (head, end) in heads.zip(&ends) {
                    *head = head.as_u64().unwrap_or(0).min(end.get()).into();
                }
                if lowered != stored {
                    overwrite(&bucket, &bucket.entry_of(message).key, &lowered.to_string().into()).await?;
                }
            }
        }
        Ok(())
    }
}
