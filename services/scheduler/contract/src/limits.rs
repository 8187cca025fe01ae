//! The limits of schedules. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_contracts::limits::*;

/// The largest size of a schedule's text, or of its script with the arguments.
pub const SCHEDULE_BYTES: usize = 64 * KIB;
pub const CRON_BYTES: usize = 512;
/// The missed times of a cron schedule are counted up to here.
pub const MISSED_COUNTED: u64 = 1000;
/// How long a firing or a trigger that is on record may wait to be carried out.
pub const FIRING_WAIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The most triggers of one schedule that may wait for the scheduler.
pub const WAITING_TRIGGERS: usize = 100;
/// The most schedules that the agents of one conversation may set.
pub const OWN_SCHEDULES: usize = 16;
/// By default, the shortest wait and interval that an agent may set.
pub const OWN_SCHEDULE_INTERVAL: Duration = Duration::from_secs(60);
