//! The runner. A [`Worker`] holds a roster of the streams in its partitions; feeds and timers wake
//! them; and an actor tends each one that is awake.

mod actor;
mod attempts;
mod background;
mod breakers;
mod cover;
mod decide;
mod feeds;
mod fold;
mod kept;
mod mailbox;
mod observe;
mod partition;
mod restored;
mod roster;
mod seat;
mod worker;

pub(crate) use actor::Actor;
pub(crate) use breakers::describe as describe_panic;
pub(crate) use fold::checkpoint_name;
pub(crate) use seat::Seat;
pub use worker::{Worker, WorkerSettings};
