//! Runs processors. A [`Worker`] holds a table of the streams in its partitions. Feeds and timers wake those
//! streams, and an actor works on each one that is awake.

mod actor;
mod allowance;
mod attempts;
mod background;
mod breakers;
mod context;
mod cover;
mod decide;
mod deliveries;
mod feeds;
mod fold;
mod footprint;
mod kept;
mod long_spans;
mod mailbox;
mod observe;
mod partition;
mod progress;
mod restored;
mod run_queue;
mod table;
mod trial;
mod worker;

pub(crate) use actor::Actor;
pub(crate) use breakers::describe as describe_panic;
pub(crate) use context::ActorContext;
pub(crate) use fold::checkpoint_name;
pub use worker::{Worker, WorkerSettings};
