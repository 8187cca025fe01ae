//! The GitHub domain on the real runner, with a fake GitHub. The scenarios play the agent.
#![allow(clippy::unwrap_used)]

mod answers;
mod apps;
mod context;
mod doubts;
mod incoming;
mod recovery;
mod redelivery;
mod repositories;
mod retries;
mod reviews;
mod world;
