//! The bounds of datasets and evaluations. The manual's page on limits states each one.

use std::time::Duration;

use everturn_base::limits::MIB;

/// The most cases in one dataset.
pub const DATASET_CASES: usize = 10_000;
/// The longest line of a dataset's file.
pub const CASE_LINE_BYTES: usize = MIB;
/// The most times that a run may try each case.
pub const REPEATS: u32 = 20;
/// The most trials in one run, those of its baseline included.
pub const TRIALS: usize = 40_000;
/// The most trials of one run that may be under way at once.
pub const TRIALS_AT_ONCE: u32 = 64;
/// How long one trial may take, with its checks.
pub const TRIAL_TIME: Duration = Duration::from_secs(10 * 60);
/// How long the conversations of a run are kept after it has ended. Its results stay.
pub const TRIAL_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
