//! The limits of workspaces and sandboxes. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_contracts::limits::*;

/// The largest file in a workspace or a folder.
pub const FILE_BYTES: usize = 16 * MIB;
pub const FILE_PATH_BYTES: usize = 1024;
/// The most files that a conversation or a folder may hold of its own.
pub const WORKSPACE_FILES: usize = 10_000;
pub const WORKSPACE_BYTES: usize = 128 * MIB;
/// How much may be written to a workspace in a burst. Each second restores `WORKSPACE_REFILL_BYTES` of this allowance.
pub const WORKSPACE_BURST_BYTES: usize = 512 * MIB;
pub const WORKSPACE_REFILL_BYTES: usize = KIB;
/// The most files in a tree with which a domain fills a folder.
pub const FILLED_FILES: usize = 20_000;
pub const FILLED_BYTES: usize = 256 * MIB;
/// The most folders that one conversation may mount.
pub const MOUNTS: usize = 16;
/// How many of the latest attachments and large results a workspace shows.
pub const RECEIVED_FILES: usize = 256;
pub const RECEIVED_BYTES: usize = 192 * MIB;
pub const COMMAND_BYTES: usize = 64 * KIB;
/// How long a command may run, unless its call says otherwise.
pub const COMMAND_TIME: Duration = Duration::from_secs(120);
pub const COMMAND_OUTPUT_BYTES: usize = MIB;
/// The largest size of a sandbox's variables, counting both names and values.
pub const VARIABLES_BYTES: usize = 32 * KIB;
/// A sandbox with no command for this long is stopped.
pub const SANDBOX_IDLE: Duration = Duration::from_secs(5 * 60);
