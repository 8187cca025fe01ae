//! The agent on the real runner, with a scripted model.
#![allow(clippy::unwrap_used)]

mod definitions;
mod failures;
mod folds;
mod policies;
mod recovery;
mod world;
