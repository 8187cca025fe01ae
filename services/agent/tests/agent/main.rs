//! The agent on the real runner, with a scripted model.
#![allow(clippy::unwrap_used)]

mod brakes;
mod built_in;
mod clients;
mod compaction;
mod definitions;
mod exhaustion;
mod external;
mod failures;
mod folds;
mod forks;
mod histories;
mod host;
mod hosted;
mod model;
mod policies;
mod recovery;
mod replies;
mod tasks;
mod tools;
mod world;
