//! Schedules: one stream each, which holds its revisions and its firings.

mod own;

pub use self::own::{CANCEL, LIST, SET, TOOLS};

/// The domain that fires schedules, and hosts the tools for them.
pub const DOMAIN: &str = "scheduler";
