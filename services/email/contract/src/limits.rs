//! The limits of mail. The manual's page on limits states each one.

pub use everturn_contracts::limits::*;

/// The largest raw mail.
pub const MAIL_BYTES: usize = 25 * MIB;
pub const MAIL_PARTS: usize = 500;
/// How far back the first login to a mailbox looks for mail that came after it was declared.
pub const MAIL_BACKLOG: u32 = 1000;
/// How much of a mail's body the model is shown.
pub const MAIL_TEXT_BYTES: usize = 256 * KIB;
/// The most mails that are answered in one thread in a day.
pub const MAIL_THREAD_REPLIES: usize = 20;
/// The most that a connection's `replies_per_hour` may be.
pub const MAIL_REPLIES_PER_HOUR: usize = 1000;
/// The most bytes of files in one reply. They grow by a third when they are encoded.
pub const MAIL_FILE_BYTES: usize = 18 * MIB;
/// How deep a mail that is attached to an attached mail is still read.
pub const MAIL_NESTING: usize = 3;
/// How often a mail is asked for before its mailbox counts as refusing it.
pub const MAIL_FETCH_ATTEMPTS: u32 = 3;
