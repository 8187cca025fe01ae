//! The threads that a service runs on, and their allocator.

use tokio::runtime::{Builder, Runtime};

pub fn runtime() -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    #[cfg(feature = "allocator")]
    builder.on_thread_park(allocator::return_unused_memory);
    builder.enable_all().build()
}

#[cfg(feature = "allocator")]
mod allocator {
    use std::{cell::Cell, time::Duration};

    use tokio::time::Instant;

    const RETURN_EVERY: Duration = Duration::from_secs(10);

    /// In a profile of a busy agent, the C library's took a fifth of the time.
    #[global_allocator]
    static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

    thread_local!(static RETURNED_AT: Cell<Instant> = Cell::new(Instant::now()));

    /// By itself mimalloc does this only while a thread allocates a lot, so an idle service would keep its peak.
    pub fn return_unused_memory() {
        if RETURNED_AT.get().elapsed() >= RETURN_EVERY {
            mimalloc::collect(true);
            RETURNED_AT.set(Instant::now());
        }
    }
}
