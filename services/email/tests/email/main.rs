//! The email domain on the real runner, with fake mail servers. The scenarios play the agent.
#![allow(clippy::unwrap_used)]

mod content;
mod inbox;
mod incoming;
mod replies;
mod world;
