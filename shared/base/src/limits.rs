//! Defines the limits of streams and processors. The manual's page on limits states each one.

use std::time::Duration;

/// The number of bytes in a kibibyte.
pub const KIB: usize = 1024;
/// The number of bytes in a mebibyte.
pub const MIB: usize = 1024 * KIB;

/// The most bytes in a request's line and headers.
pub const HEADER_BYTES: usize = 32 * KIB;
/// How long a client may take to send them.
pub const HEADER_TIME: Duration = Duration::from_secs(5);
/// How long a connection stays open between requests. It is longer than most proxies and clients keep one.
pub const KEEP_ALIVE_TIME: Duration = Duration::from_secs(120);
/// How long a client may take none of its response.
pub const STALLED_WRITE_TIME: Duration = Duration::from_secs(60);

/// The most values in a request's JSON. Parsed, each takes many times the bytes that it is written in.
pub const JSON_VALUES: usize = 500_000;
/// The deepest that arrays and objects may be nested in a request.
pub const JSON_DEPTH: usize = 64;
/// The most bytes in an id, a name, a path segment, an event type or a client's idempotency key.
pub const ID_BYTES: usize = 256;
/// The most bytes in a stream's path. Once it is escaped, it must fit the broker's 4 KiB protocol line.
pub const PATH_BYTES: usize = 768;
/// The most events that one commit holds.
pub const EVENTS_PER_COMMIT: usize = 1000;
/// The most bytes in one broker message. The events of a larger commit go to a blob first.
pub const COMMIT_BYTES: usize = 512 * KIB;
/// The most bytes in all the payloads of one append.
pub const APPEND_BYTES: usize = 16 * MIB;
/// The most items that one page of a list holds.
pub const PAGE_ITEMS: usize = 1000;
/// A page of events ends early once it holds this much.
pub const PAGE_BYTES: usize = 8 * MIB;
/// From this share of the storage on, new work is refused. The rest is for settlements and removals.
pub const STORAGE_PERCENT: u64 = 90;

/// How long a call to a tool may take, unless the tool sets its own time-out.
pub const CALL_TIME: Duration = Duration::from_secs(10 * 60);
/// How long a worker's attempts may go on after SIGTERM, by default. A call that has just begun can run to its
/// time-out and have its outcome stored, so a deploy does not make it uncertain.
pub const DRAIN_TIME: Duration = CALL_TIME.saturating_add(Duration::from_secs(10));

/// The most bytes of text that one attempt may stream.
pub const OUTPUT_BYTES: usize = 2 * MIB;
/// The most bytes of JSON in a processor's state, when a client asks for it.
pub const STATE_BYTES: usize = 16 * MIB;
/// The longest chain of cross-posts.
pub const CROSS_POST_HOPS: usize = 5;
/// An obligation fails after this many of its attempts have ended in a panic or with their worker's death.
pub const LOST_ATTEMPTS: u32 = 10;
/// A stream is stopped once this many workers in a row have died in its hooks while it was on trial.
pub const HOOK_DEATHS: u32 = 3;
/// The most events that a processor may append to one stream in a burst, with no outside input.
pub const RUNAWAY_BURST: u32 = 1000;
/// Each second, and each event from outside, adds this many events to that allowance.
pub const RUNAWAY_REFILL: u32 = 20;
