//! The part of the `everturn` command that the integration tests use too.

pub mod backups;
pub mod local_broker;
