//! Tests the workspace domain under virtual time. Its sandboxes are real, so these tests need bubblewrap.
#![allow(clippy::unwrap_used)]

mod agreement;
mod commands;
mod confinement;
mod files;
mod lifecycle;
mod mounts;
mod quotas;
mod recovery;
mod world;
