//! Integration tests: real brokers in containers, real processes.
//!
//! They run the binaries in the target folder, which `cargo test --workspace` builds.
#![allow(clippy::unwrap_used)]

mod api;
mod campaign;
mod cli;
mod clients;
mod console;
mod data;
mod devices;
mod docs;
mod email;
mod fleet;
mod github;
mod harness;
mod journal;
mod observability;
mod scheduler;
mod simulation;
mod slack;
mod support;
mod telegram;
mod workspace;
