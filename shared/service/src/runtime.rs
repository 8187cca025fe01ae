//! The threads that a service runs on, and their allocator.

use tokio::runtime::{Builder, Runtime};

/// Builds the runtime that a service runs on.
pub fn runtime() -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    #[cfg(feature = "allocator")]
    builder.on_thread_park(allocator::return_unused_memory);
    builder.enable_all().build()
}

#[cfg(feature = "allocator")]
pub(crate) mod allocator {
    use std::{cell::Cell, time::Duration};

    use tokio::time::Instant;

    const RETURN_EVERY: Duration = Duration::from_secs(10);
    /// A budget below this has too little slack for what mimalloc has freed in the last few seconds.
    const ROOMY_BYTES: u64 = 256 << 20;

    /// This replaces the C library's allocator, which took a fifth of the time in a profile of a busy agent.
    #[global_allocator]
    static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

    thread_local!(static RETURNED_AT: Cell<Instant> = Cell::new(Instant::now()));

    /// Has freed memory go back to the system at once if the budget is small. That costs system calls, but without it a
    /// burst of large messages takes a gateway past a budget of 128 MiB.
    pub fn fit_budget(bytes: u64) {
        if bytes < ROOMY_BYTES {
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
        }
    }

    /// Returns freed memory to the system. By itself mimalloc does so only while a thread allocates a lot, so an idle
    /// service would stay at its peak.
    pub fn return_unused_memory() {
        if RETURNED_AT.get().elapsed() >= RETURN_EVERY {
            mimalloc::collect(true);
            RETURNED_AT.set(Instant::now());
        }
    }
}
