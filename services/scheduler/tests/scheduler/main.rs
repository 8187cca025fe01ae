//! Tests the scheduler on the real runner. The tests stand in for the agent and tools domains.
#![allow(clippy::unwrap_used)]

mod firing;
mod limits;
mod own;
mod recovery;
mod scripts;
mod world;
