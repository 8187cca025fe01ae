//! Rewrites a log, so that its files hold no deleted message.
//!
//! The server leaves a purged or replaced message in its block until half of that block is dead, and in Raft's log
//! until a later snapshot. Its secure erasure takes only messages that are still stored. A mirror, however, gets the
//! live messages alone, with their sequences. So the log is mirrored aside, deleted, and mirrored back.
//!
//! The copy stops being a mirror once it is complete. That is how a later try knows which of the two to trust.

use std::time::Duration;

use everturn_base::{limits::MIB, retry::Backoff};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    NatsBroker,
    api::{self, Failure},
    logs::Info,
    unavailable,
};
use crate::{Error, LogState, Result, Upkeep};

/// The copy keeps the log's own settings in its metadata, under this key.
const SETTINGS: &str = "everturn.settings";
/// A mirror cannot have these settings, or must not act on them.
const NOT_FOR_MIRRORS: [&str; 5] =
    ["subjects", "subject_transform", "republish", "allow_atomic", "duplicate_window"];
/// A mirror that makes no progress for this long is given up.
const PATIENCE: Duration = Duration::from_secs(120);

fn name_of_copy(log: &str) -> String {
    format!("{log}_scrub")
}

fn is_mirror(info: &Info) -> bool {
    !info.config["mirror"].is_null()
}

fn plain_settings(settings: &Value, name: &str) -> Value {
    let mut plain = settings.as_object().cloned().unwrap_or_default();
    plain.retain(|setting, _| !NOT_FOR_MIRRORS.contains(&setting.as_str()));
    plain.insert("name".to_owned(), name.into());
    plain.into()
}

impl NatsBroker {
    pub(super) async fn copy_aside(&self, log: &str) -> Result<()> {
        let (original, copy) = (self.info(log).await?, name_of_copy(log));
        let (state, mut settings) = (original.state()?, plain_settings(&original.config, &copy));
        settings["max_bytes"] = (state.bytes + state.bytes / 16 + MIB as u64).into();
        settings["metadata"] = json!({SETTINGS: original.config.to_string()});
        self.mirror(log, &copy, settings.clone()).await?;
        self.configure("UPDATE", &copy, settings).await
    }

    pub(super) async fn copy_back(&self, log: &str) -> Result<()> {
        let name = name_of_copy(log);
        let Some(copy) = self.existing_info(&name).await? else { return Ok(()) };
        if is_mirror(&copy) {
            return self.delete(&name).await;
        }
        let settings =
            copy.config["metadata"][SETTINGS].as_str().and_then(|text| serde_json::from_str(text).ok());
        let settings: Value = settings.ok_or_else(|| Error::Refused(format!("{name} is not Everturn's")))?;
        if self.existing_info(log).await?.is_some_and(|original| !is_mirror(&original)) {
            // The log stops taking writes first, so that none can come between the comparison and the deletion.
            self.configure("UPDATE", log, plain_settings(&settings, log)).await?;
            if self.info(log).await?.state()?.last_sequence > copy.state()?.last_sequence {
                self.configure("UPDATE", log, settings).await?;
                self.delete(&name).await?;
                return Err(unavailable(format!("{log} was written to while it was being copied")));
            }
            self.delete(log).await?;
        }
        self.mirror(&name, log, plain_settings(&settings, log)).await?;
        self.configure("UPDATE", log, settings).await?;
        self.delete(&name).await
    }

    /// Makes a mirror unless it exists, and waits until each of its replicas holds all that the source does.
    async fn mirror(&self, source: &str, name: &str, mut settings: Value) -> Result<()> {
        settings["mirror"] = json!({"name": source});
        self.configure("CREATE", name, settings).await?;
        let (mut looks, mut reached, mut since) = (Backoff::BROKER.start(), None, Instant::now());
        let content = |state: LogState| (state.last_sequence, state.messages);
        while since.elapsed() < PATIENCE {
            if let (Ok(Some(wanted)), Ok(Some(mirror))) = (self.find(source).await, self.find(name).await) {
                if content(mirror) == content(wanted) && mirror.current_replicas == mirror.replicas {
                    return Ok(());
                }
                if reached.replace(content(mirror)) != Some(content(mirror)) {
                    since = Instant::now();
                }
            }
            looks.pause().await;
        }
        Err(Error::Refused(format!("it has stopped copying {source} to {name}")))
    }

    async fn configure(&self, verb: &str, name: &str, settings: Value) -> Result<()> {
        let bytes = settings["max_bytes"].as_u64().unwrap_or(0);
        match self.api::<IgnoredAny>(&format!("STREAM.{verb}.{name}"), settings).await {
            Ok(_) => Ok(()),
            Err(Failure::Api { code: api::NO_STORAGE, .. }) => Err(Error::Refused(format!(
                "JetStream has no room for {name}, which needs {} MiB",
                bytes.div_ceil(MIB as u64)
            ))),
            Err(failure) => Err(failure.into()),
        }
    }
}
