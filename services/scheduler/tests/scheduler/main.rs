//! The scheduler on the real runner. The scenarios play the agent and the tools domain.
#![allow(clippy::unwrap_used)]

mod firing;
mod own;
mod recovery;
mod scripts;
mod world;
