//! These tests run the Telegram domain on the real runner, with a fake Telegram. The tests play the agent.
#![allow(clippy::unwrap_used)]

mod approvals;
mod content;
mod incoming;
mod limits;
mod people;
mod polling;
mod questions;
mod replies;
mod results;
mod supergroups;
mod transport;
mod world;
