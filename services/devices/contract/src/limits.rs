//! The limits of devices, notifications and webhooks. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_contracts::limits::*;

/// The most devices that one project may enrol.
pub const DEVICES: usize = 100;
/// The longest body of a notification. Its title may be as long as an id.
pub const NOTIFICATION_BYTES: usize = 2 * KIB;
/// How long a notification stays valid if its source has no expiry of its own.
pub const NOTIFICATION_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// The most calls to `notify` that one conversation may make in an hour.
pub const NOTIFICATIONS_PER_HOUR: usize = 60;
pub const WEBHOOK_TYPES: usize = 64;
/// A webhook is parked after this many failed attempts to deliver one event.
pub const WEBHOOK_FAILURES: u32 = 20;
/// How long a webhook's receiver, or the push service, may take to answer.
pub const NOTIFICATION_ANSWER_TIME: Duration = Duration::from_secs(20);
