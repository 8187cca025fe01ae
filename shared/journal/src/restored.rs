//! Records that the operator has checked a restore. No backup holds that, so each restore waits for it anew.

use everturn_base::Era;
use everturn_broker::Error::Conflict;

use crate::{Journal, Result, about_to_write};

const CONFIRMED_KEY: &str = "restore-confirmed";

impl Journal {
    /// Returns whether the installation came from a restore that nobody has confirmed.
    pub async fn awaits_confirmation(&self) -> Result<bool> {
        if self.layout().era == Era::FIRST {
            return Ok(false);
        }
        Ok(self.bucket().get(CONFIRMED_KEY).await?.value.as_deref() != Some(&self.confirmation()[..]))
    }

    /// Confirms the last restore, if there was one. It is safe to repeat.
    pub async fn confirm_restore(&self) -> Result<()> {
        let bucket = self.bucket();
        while self.awaits_confirmation().await? {
            about_to_write().await?;
            let revision = bucket.get(CONFIRMED_KEY).await?.revision;
            match bucket.put(CONFIRMED_KEY, self.confirmation(), revision).await {
                Ok(_) | Err(Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn confirmation(&self) -> Vec<u8> {
        self.layout().era.get().to_string().into_bytes()
    }
}
