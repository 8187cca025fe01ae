//! Carries a conversation's uploads into its forks, where they keep their ids.

use everturn_base::{Event, StoredEvent, StreamId};
use everturn_contracts::upload::FileUploaded;
use everturn_descriptor::fork::{BoxFuture, ForkRule, ForkState};
use everturn_journal::{NewEvent, Result, Stream};

pub(crate) const FORK_RULE: ForkRule =
    ForkRule { copied_types: &[FileUploaded::TYPE], begin: || Box::new(NothingToClose) };

struct NothingToClose;

impl ForkState for NothingToClose {
    fn apply(&mut self, _: &StreamId, _: &StoredEvent) {}

    fn closing_event<'a>(&'a self, _: &'a Stream) -> BoxFuture<'a, Result<Option<NewEvent>>> {
        Box::pin(async { Ok(None) })
    }
}
