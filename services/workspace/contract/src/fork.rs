//! A fork keeps the conversation's files, and those of its mounts that the source still has.

use everturn_base::{Author, Event, StoredEvent, StreamId};
use everturn_descriptor::fork::{BoxFuture, ForkRule, ForkState};
use everturn_journal::{Folded, NewEvent, Result, Stream};

use crate::workspace::{Changed, Contents, MountsPatched};

pub(crate) const RULE: ForkRule = ForkRule {
    copied_types: &[Changed::TYPE, MountsPatched::TYPE],
    begin: || Box::new(CopiedFiles::default()),
};

#[derive(Default)]
struct CopiedFiles(Folded<Contents>);

impl ForkState for CopiedFiles {
    fn apply(&mut self, source: &StreamId, event: &StoredEvent) {
        self.0.apply(source, event);
    }

    /// Unmounts the folders that the source has lost since, so that a fork cannot bring back revoked access.
    fn closing_event<'a>(&'a self, source: &'a Stream) -> BoxFuture<'a, Result<Option<NewEvent>>> {
        Box::pin(async {
            let then = &self.0.state.mounts;
            if then.is_empty() {
                return Ok(None);
            }
            let now = source.view::<Contents>("files").await?.state;
            let lost = then
                .iter()
                .filter(|(point, then)| now.mounts.get(*point).is_none_or(|now| now.mount != then.mount));
            let patch = MountsPatched { mounts: lost.map(|(point, _)| (point.clone(), None)).collect() };
            NewEvent::new(Author::Service(crate::DESCRIPTOR.domain.to_owned()), &patch).map(Some)
        })
    }
}
