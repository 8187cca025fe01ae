//! Integration tests: real brokers in containers, real processes.
#![allow(clippy::unwrap_used)]

mod harness;
mod support;
