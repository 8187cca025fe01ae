//! These tests run the email domain on the real runner, with fake mail servers. The tests play the agent.
#![allow(clippy::unwrap_used)]

mod content;
mod conversation;
mod inbox;
mod incoming;
mod logins;
mod replies;
mod senders;
mod world;
