//! Refuses the tokens from before a restore, until the operator resumes them. The restore may have undone their
//! revocation.

use std::sync::atomic::Ordering;

use crate::http::{
    app::App,
    problem::{Code, Problem, Result},
    store::Store,
};

impl App {
    /// Fails if a token that was issued in this era is held.
    pub(crate) async fn check_token_era(&self, era: u64) -> Result<()> {
        let is_current = self.journal.get().is_some_and(|journal| journal.layout().era.get() == era);
        // This is boxed, so that the other requests do not carry its future.
        if is_current || !Box::pin(self.are_tokens_held()).await? {
            return Ok(());
        }
        Err(Problem::new(
            Code::TOKENS_HELD,
            "the installation was restored from a backup, and tokens from before that are refused until its operator \
             runs `everturn tokens resume`",
        ))
    }

    /// Asks the broker only until it has once said no, because no hold begins while a gateway runs.
    pub(crate) async fn are_tokens_held(&self) -> Result<bool> {
        if self.are_tokens_resumed.load(Ordering::Relaxed) {
            return Ok(false);
        }
        let store = Store::of(self)?;
        let are_held = store.with_deadline(async { Ok(store.0.awaits_confirmation().await?) }).await?;
        self.are_tokens_resumed.fetch_or(!are_held, Ordering::Relaxed);
        Ok(are_held)
    }
}
