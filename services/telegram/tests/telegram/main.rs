//! The Telegram domain on the real runner, with a fake Telegram. The scenarios play the agent.
#![allow(clippy::unwrap_used)]

mod approvals;
mod incoming;
mod polling;
mod replies;
mod world;
