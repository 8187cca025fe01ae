//! The agent's limits. The manual's page on limits states each one.

pub use everturn_contracts::limits::*;

/// The most history that a conversation keeps for its model.
pub const WINDOW_BYTES: usize = 4 * MIB;
/// Waiting messages are answered together only up to this size, so a message that is too large fails by itself.
pub const BATCH_BYTES: usize = 16 * KIB;
pub const BATCH_MESSAGES: usize = 100;
/// How much of the messages of failed turns the model is shown with the next turn.
pub const UNANSWERED_BYTES: usize = 256 * KIB;
/// How many replies in a row the output limit may cut off in the middle of a tool call before the turn fails.
pub const CUT_REPLIES: u32 = 3;
/// When one turn keeps making a call with the same arguments and result, the call with this number needs approval.
pub const REPEATED_CALLS: u32 = 10;
/// The most skills that are read from one folder.
pub const FOLDER_SKILLS: usize = 256;
/// The largest `SKILL.md`.
pub const SKILL_BYTES: usize = 256 * KIB;
pub const SKILL_FRONT_MATTER_BYTES: usize = 16 * KIB;
/// The longest list of skills in a system prompt.
pub const SKILL_LIST_BYTES: usize = 64 * KIB;
/// What a project other than `default` may spend on the operator's providers in a month, unless it is given a budget.
pub const DEFAULT_MONTHLY_BUDGET_USD: u32 = 100;
/// What a million tokens count against that budget, if their model is the operator's and has no price.
pub const ASSUMED_PRICE_USD: u32 = 10;
/// The most calendar months that one question about usage covers.
pub const USAGE_MONTHS: usize = 120;
/// The most attempts to make room in a context that is exhausted.
pub const RECOVERY_ATTEMPTS: u32 = 3;
/// The most files, lines and text in one user's memory.
pub const MEMORY_FILES: usize = 64;
pub const MEMORY_LINES: usize = 4096;
pub const MEMORY_TEXT_BYTES: usize = 256 * KIB;
/// The most that a memory keeps about which turns wrote its lines.
pub const MEMORY_SOURCE_BYTES: usize = MIB;
pub const MEMORY_LINE_BYTES: usize = 4 * KIB;
pub const MEMORY_PATH_BYTES: usize = 64;
/// How much of a user's notes a prompt begins with. Its later notes about changes take as much again at most.
pub const MEMORY_PROMPT_BYTES: usize = 8 * KIB;
/// How much of what other conversations have changed is shown before one message.
pub const MEMORY_UPDATE_BYTES: usize = 2 * KIB;
/// How much replaced text a memory keeps, so that the prompts of older conversations stay as they were.
pub const MEMORY_RETIRED_BYTES: usize = 64 * KIB;
/// How much of the notes one consolidation reads.
pub const MEMORY_CONSOLIDATION_BYTES: usize = 16 * KIB;
/// How much agents must have added to the notes before another consolidation is requested.
pub const MEMORY_CONSOLIDATION_STEP_BYTES: usize = 2 * KIB;
