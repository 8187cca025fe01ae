//! The limits of GitHub and git. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_contracts::limits::*;

/// The largest webhook from GitHub, and the largest answer from its API.
pub const GITHUB_BODY_BYTES: usize = 25 * MIB;
/// The most pages that are read of one of GitHub's lists.
pub const GITHUB_PAGES: usize = 1000;
/// How much of an issue's comments the model is shown with one request.
pub const GITHUB_THREAD_BYTES: usize = 32 * KIB;
/// How much of a pull request's diff the model is shown with one request.
pub const GITHUB_DIFF_BYTES: usize = 64 * KIB;
/// The longest reply. It is counted in characters for a comment, and in bytes for a check run.
pub const GITHUB_REPLY_LENGTH: usize = 65_000;
/// The most attempts at one write to GitHub.
pub const GITHUB_ATTEMPTS: u32 = 8;
/// What git may put on a worker's disk for one import or one pull request.
pub const GIT_SCRATCH_BYTES: usize = 512 * MIB;
/// How long one run of git may take.
pub const GIT_TIME: Duration = Duration::from_secs(5 * 60);
/// The most imports and pull requests that one worker works on at once.
pub const GIT_JOBS: usize = 2;
