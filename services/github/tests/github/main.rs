//! These tests run the GitHub domain on the real runner, with a fake GitHub. The tests play the agent.
#![allow(clippy::unwrap_used)]

mod answers;
mod apps;
mod context;
mod conversation;
mod incoming;
mod recovery;
mod redelivery;
mod repositories;
mod retries;
mod reviews;
mod unknown_outcomes;
mod world;
