//! These tests run the Slack domain on the real runner, with a fake Slack. The tests play the agent.
#![allow(clippy::unwrap_used)]

mod ambient;
mod approvals;
mod content;
mod drafts;
mod files;
mod incoming;
mod joining;
mod questions;
mod replies;
mod sending;
mod threads;
mod world;
