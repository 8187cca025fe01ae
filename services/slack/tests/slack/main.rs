//! These tests run the Slack domain on the real runner, with a fake Slack. The tests play the agent.
#![allow(clippy::unwrap_used)]

mod ambient;
mod approvals;
mod drafts;
mod incoming;
mod replies;
mod threads;
mod world;
