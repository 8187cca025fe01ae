//! The operations that look after whole logs. Only a real broker needs them.

use futures::stream::BoxStream;

use crate::{Broker, LogSpec, LogState, Result};

#[async_trait::async_trait]
pub trait Upkeep: Broker {
    /// Returns a log's state, or `None` if the broker says that there is no such log. A log that only lacks a leader
    /// is an error.
    async fn find(&self, log: &str) -> Result<Option<LogState>>;

    /// Succeeds only if most of a log's replicas follow the leader that this client reaches. It stores nothing.
    async fn reach_quorum(&self, log: &str) -> Result<()>;

    /// Yields whenever a log may have been replaced: after a reconnection, an election or a deletion, and when
    /// somebody purges the whole of one of these logs.
    async fn upheavals(&self, logs: &[String]) -> Result<BoxStream<'static, ()>>;

    /// Refuses an account whose limits cannot serve these logs. Their sizes count only if they are yet to be made.
    async fn check_limits(&self, logs: &[LogSpec], are_new: bool) -> Result<()>;

    /// Returns why the broker refuses one more feed of this log, if it does.
    async fn refusal_of_feed(&self, log: &str) -> Option<String>;

    /// Deletes a log and its files. It is safe to repeat.
    async fn delete(&self, log: &str) -> Result<()>;

    /// Moves a log's messages into new files, with their sequences, so that no trace of the deleted ones is left. The
    /// log must end with a message, and nobody may use it meanwhile.
    async fn rewrite(&self, log: &str) -> Result<()>;

    /// Completes or undoes a [rewrite](Upkeep::rewrite) that was interrupted, if there is one.
    async fn finish_rewrite(&self, log: &str) -> Result<()>;
}
