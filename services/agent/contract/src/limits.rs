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
