//! Integration tests: real brokers in containers, real processes.
//!
//! They run the binaries in the target folder, which `cargo test --workspace` builds.
#![allow(clippy::unwrap_used)]

mod api;
mod campaign;
mod cli;
mod clients;
mod code_agents;
mod console;
mod conversations;
mod data;
mod devices;
mod docs;
mod email;
mod evals;
mod fleet;
mod github;
mod harness;
mod journal;
mod layout;
mod models;
mod observability;
mod providers;
mod reach;
mod scheduler;
mod search;
mod slack;
mod support;
mod support_desk;
mod telegram;
mod tools;
mod workspace;
