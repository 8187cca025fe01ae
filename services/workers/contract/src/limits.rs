//! The limits on users' workers. The manual's page on limits states each one.

use std::time::Duration;

use everturn_base::limits::{KIB, MIB};

/// The version of the protocol that this build speaks.
pub const PROTOCOL: u32 = 1;
/// A lease lapses when no claim has named it for this long.
pub const LEASE: Duration = Duration::from_secs(10);
/// It also lapses this long after its worker has hung up on its open claim, unless another claim follows.
pub const DISCONNECT_TIME: Duration = Duration::from_secs(1);
/// How long the gateway holds a claim that names a lease, and one that names none.
pub const HOLDING_CLAIM: Duration = Duration::from_secs(3);
pub const IDLE_CLAIM: Duration = Duration::from_secs(50);
/// The most leases that one worker holds.
pub const CLAIM_LEASES: usize = 4096;
/// The most agents and tools that one worker serves.
pub const CLAIM_NAMES: usize = 1000;
/// The most new leases in the answer to one claim.
pub const LEASES_PER_ANSWER: u32 = 32;
/// How much a replica of the domain remembers of one project's workers.
pub const ROSTER_BYTES: usize = 4 * MIB;
/// The most agents and tools for which a replica of the domain exports metrics by name.
pub const MEASURED_NAMES: usize = 2000;
/// Work that no worker has taken for this long is shown as waiting for one.
pub const UNCLAIMED_AFTER: Duration = Duration::from_secs(3);
/// The most steps in one turn.
pub const TURN_STEPS: usize = 5000;
/// The most begins in one request, and the most finishes.
pub const REQUEST_STEPS: usize = 128;
/// The largest body of a request under a lease.
pub const LEASE_REQUEST_BYTES: usize = 7 * MIB;
pub const STEP_KEY_BYTES: usize = KIB;
/// The largest result of a step, and its largest arguments, as JSON.
pub const STEP_RESULT_BYTES: usize = 2 * MIB;
/// The largest size of the arguments of a conversation's open steps together.
pub const OPEN_ARGUMENTS_BYTES: usize = 8 * MIB;
/// Once an answer holds this much of recorded results, its further steps are told to wait, and are ready at once.
pub const ANSWER_RESULTS_BYTES: usize = 4 * MIB;
/// The longest sleep, and the longest time-out of a wait for a signal.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// The most signals in one conversation that no wait has taken yet.
pub const PENDING_SIGNALS: usize = 1000;
/// How much of the newest history a turn's lease carries.
pub const TURN_HISTORY_BYTES: usize = 2 * MIB;
/// A turn fails once this many of its leases in a row have lapsed with no step ending in between.
pub const FRUITLESS_LEASES: u32 = 10;
/// A turn keeps its worker for a wait that is likely to end within this time, because a replay would cost more.
pub const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How long the gateway holds a wait that may not park.
pub const LONG_WAIT: Duration = Duration::from_secs(20);
