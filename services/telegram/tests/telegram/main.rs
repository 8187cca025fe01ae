//! These tests run the Telegram domain on the real runner, with a fake Telegram. The tests play the agent.
#![allow(clippy::unwrap_used)]

mod approvals;
mod incoming;
mod limits;
mod polling;
mod replies;
mod transport;
mod world;
