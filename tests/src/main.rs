//! Integration tests: real brokers in containers, real processes.
#![allow(clippy::unwrap_used)]

mod campaign;
mod harness;
mod support;
