//! The runner's behaviour, seen through the testkit.
#![allow(clippy::unwrap_used)]

mod breakers;
mod capacity;
mod contracts;
mod deaths;
mod definitions;
mod effects;
mod fairness;
mod jobs;
mod kept;
mod memory;
mod obligations;
mod runaways;
mod waking;

use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
