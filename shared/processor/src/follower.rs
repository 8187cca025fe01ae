//! Sums up commits across streams, from the feed that a worker has anyway.

use everturn_journal::Delivery;
use futures::future::BoxFuture;

use crate::{Processor, Store};

/// A processor that loads no stream and runs no hook. It is handed each commit that holds an event of a type that it
/// consumes, and stores what it has gathered about once a second. Add one with
/// [`Domain::with_follower`](crate::Domain::with_follower).
///
/// A partition's commits come in order, and none is left out. After a crash or a move they may come again, or
/// reach two workers, so store each partition's [place](Delivery::place) together with the sums. The order holds
/// only among the types that the follower had from the start.
pub trait Follower: Processor {
    /// Keeps in memory what it needs of a commit, and returns whether that is anything.
    fn take(&self, commit: &Delivery) -> bool;

    /// Stores all that was taken before the call, and returns whether it did. Until it has, the partitions' cursors
    /// stay before those commits. It may be dropped at any await, and must then forget nothing that it has not stored.
    fn store(&self, store: &Store) -> impl Future<Output = bool> + Send;
}

/// A follower, as the runner sees it.
pub(crate) trait AnyFollower: Send + Sync {
    fn take(&self, commit: &Delivery) -> bool;
    fn store<'a>(&'a self, store: &'a Store) -> BoxFuture<'a, bool>;
}

impl<F: Follower> AnyFollower for F {
    fn take(&self, commit: &Delivery) -> bool {
        Follower::take(self, commit)
    }

    fn store<'a>(&'a self, store: &'a Store) -> BoxFuture<'a, bool> {
        Box::pin(Follower::store(self, store))
    }
}
