//! The process that reads one PDF. It keeps its own limits, so it ends even if the service is killed.

use std::{
    fs,
    io::{self, Read, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    process::exit,
    thread,
    time::Duration,
};

use everturn_search_contract::limits::{PDF_PAGE_TIME, PDF_TIME};
use parking_lot::Mutex;
use rustix::{
    process::{Resource, Rlimit, getpid, getppid, setpriority_process, setrlimit},
    time::ClockId,
};

use super::{FLAG, OUTGROWN, Order, Report, TOO_SLOW, layout::Layout, pages::Pages, words::Words};
use crate::passages::{QUOTED_BYTES, one_line, processor_time};

const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// After this much processor time the reader gets a lower priority. A short file is thus read soon on a busy machine.
const SHORT_RUN: Duration = Duration::from_secs(1);
const LOW_PRIORITY: i32 = 10;

/// The processor time at which the process began the page that it is reading.
static PAGE_BEGAN: Mutex<Duration> = Mutex::new(Duration::ZERO);

/// A binary that hosts the search domain calls this first. If it was started to read a PDF, it does so and ends.
pub fn read_pdf_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|argument| argument == FLAG) {
        exit(i32::from(serve(arguments.next().unwrap_or_default().as_encoded_bytes()).is_err()));
    }
}

fn serve(order: &[u8]) -> io::Result<()> {
    let Order { skipped_pages, memory_bytes, time } = serde_json::from_slice(order)?;
    // A crash must leave no copy of the file on the disk, and the kernel ends a process that `supervise` cannot.
    for (resource, most) in [(Resource::Core, 0), (Resource::Cpu, 2 * PDF_TIME.as_secs())] {
        let _lower_already = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    // If the container runs out of memory all the same, this process is to be killed, and not the service.
    let _only_on_linux = fs::write("/proc/self/oom_score_adj", "1000");
    thread::Builder::new().spawn(move || supervise(memory_bytes, time))?;

    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let mut pages = match Pages::open(&bytes) {
        Ok(pages) => pages,
        Err(reason) => return send(&Report::Unreadable(reason)),
    };
    drop(bytes);
    send(&Report::Opened)?;
    let mut words = Words::default();
    for index in skipped_pages as usize..pages.count() {
        *PAGE_BEGAN.lock() = used();
        let mut layout = Layout::default();
        let fault = catching(|| pages.draw(index, &mut layout)).or_else(|| {
            layout.is_unmapped().then(|| "has fonts that do not name their characters".to_owned())
        });
        send(&Report::Page { text: words.mend(&layout.text), fault, time: used() })?;
    }
    Ok(())
}

/// Returns the fault of a page, if it has one. The parser reports most of them by panicking.
fn catching(draw: impl FnOnce() -> anyhow::Result<()>) -> Option<String> {
    let message = match catch_unwind(AssertUnwindSafe(draw)) {
        Ok(drawn) => drawn.err()?.to_string(),
        Err(panic) => {
            let fixed = panic.downcast_ref::<&str>().map(|message| (*message).to_owned());
            fixed.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
        }
    };
    Some(format!("is damaged or not supported ({})", one_line(&message, QUOTED_BYTES)))
}

fn send(report: &Report) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(&serde_json::to_vec(report)?)?;
    writeln!(out)
}

fn used() -> Duration {
    processor_time(ClockId::ProcessCPUTime)
}

/// Ends the process at a limit. Memory is watched because the kernel can limit only addresses, of which the allocator
/// reserves a gibibyte at once.
fn supervise(memory_bytes: u64, time: Duration) {
    let (service, mut is_lowered) = (getppid(), false);
    while getppid() == service {
        if own_memory_bytes() > memory_bytes {
            exit(OUTGROWN);
        }
        let used = used();
        if used > time.min(*PAGE_BEGAN.lock() + PDF_PAGE_TIME) {
            exit(TOO_SLOW);
        }
        if used > SHORT_RUN && !std::mem::replace(&mut is_lowered, true) {
            // On Linux this lowers only the main thread, so this one still checks in time.
            let _lower_already = setpriority_process(Some(getpid()), LOW_PRIORITY);
        }
        thread::sleep(CHECK_INTERVAL);
    }
    exit(1);
}

/// Returns the memory of this process without its program's pages, or 0 where the system does not say.
fn own_memory_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    line.and_then(|kibibytes| kibibytes.trim().parse().ok()).unwrap_or(0) * 1024
}
