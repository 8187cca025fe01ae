//! Reads a PDF in a process of its own, because a file can make the parser panic, recurse, loop or fill the memory.
//!
//! The process reports each page as it has read it. If it dies on a page, another begins at the next one.

mod child;
mod layout;
mod pages;
mod words;

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use everturn_sdk::Host;
use everturn_search_contract::limits::{
    MIB, PDF_FATAL_PAGES, PDF_MEMORY_BYTES, PDF_PAGE_TIME, PDF_TEXT_BYTES, PDF_TIME,
};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
    time::{sleep, timeout},
};

pub use self::child::read_pdf_if_asked;
use super::{Passage, QUOTED_BYTES, off_the_runtime, one_line, split};

const FLAG: &str = "--read-one-pdf";
/// The exit codes of a process that has reached a limit.
const OUTGROWN: i32 = 3;
const TOO_SLOW: i32 = 4;
/// The process may take this share of the service's budget. That fits into the pool for streams, of which this
/// service keeps few. It is not drawn from the pool, because a call of the search tool would then wait for a PDF.
const MEMORY_SHARE: u64 = 4;
/// A process that cannot be started, or that something else ends, is tried this often before the file is blamed.
const TRIES: usize = 5;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// Only a process that is frozen takes this long by the wall clock.
const FROZEN_AFTER: Duration = Duration::from_secs(30 * 60);

/// One PDF is read at a time, in the order of asking. The indexer asks for only a few of each project's at once.
static TURN: Semaphore = Semaphore::const_new(1);

/// The process's second argument. The file is its standard input.
#[derive(Serialize, Deserialize)]
struct Order {
    skipped_pages: u32,
    memory_bytes: u64,
    time: Duration,
}

/// A line of the process's output.
#[derive(Serialize, Deserialize)]
enum Report {
    Unreadable(String),
    Opened,
    /// A page that has a fault comes with the text before the fault. `time` is all that the process has used.
    Page {
        text: String,
        fault: Option<String>,
        time: Duration,
    },
}

/// What the processes have reported of one file.
#[derive(Default)]
struct Reading {
    passages: Vec<Passage>,
    pages: u32,
    faulty_pages: u32,
    first_fault: Option<String>,
    is_open: bool,
    output_bytes: usize,
    time: Duration,
}

pub(super) async fn read(host: &Host, path: &str, bytes: &[u8]) -> Result<Vec<Passage>, String> {
    let _turn = TURN.acquire().await;
    let memory_bytes = (host.budget().total() / MEMORY_SHARE).min(PDF_MEMORY_BYTES as u64);
    let (mut reading, mut tries, mut fatal_pages) = (Reading::default(), 1, 0);
    loop {
        let time = PDF_TIME.saturating_sub(reading.time);
        let order = Order { skipped_pages: reading.pages, memory_bytes, time };
        let (output, status) = match run(&order, bytes, PDF_TEXT_BYTES - reading.output_bytes).await {
            Ok(ended) => ended,
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(format!("It holds more than {} MiB of text.", PDF_TEXT_BYTES / MIB));
            }
            Err(error) if tries == TRIES => {
                return Err(format!(
                    "Its reader did not run: {}.",
                    one_line(&error.to_string(), QUOTED_BYTES)
                ));
            }
            Err(_) => {
                tries += 1;
                sleep(BETWEEN_TRIES).await;
                continue;
            }
        };
        reading = off_the_runtime(move || reading.with(&output)).await??;
        let cause = match status.code() {
            Some(0) => return reading.finish(path),
            Some(OUTGROWN) => format!("needs more than {} MiB of memory", memory_bytes / MIB as u64),
            Some(TOO_SLOW) => {
                reading.time += PDF_PAGE_TIME;
                format!("takes more than {} s to read", PDF_PAGE_TIME.as_secs())
            }
            _ => "crashes the PDF parser".to_owned(),
        };
        fatal_pages += 1;
        if reading.time >= PDF_TIME {
            return Err(format!("It takes more than {} s to read.", PDF_TIME.as_secs()));
        } else if !reading.is_open {
            return Err(format!("It {cause}."));
        } else if fatal_pages > PDF_FATAL_PAGES {
            return Err(format!("Too many of its pages cannot be read; page {} {cause}.", reading.pages + 1));
        }
        reading.add_page("", Some(cause));
    }
}

/// Runs one process, and returns its output and how it ended. It is killed if this is dropped.
async fn run(order: &Order, bytes: &[u8], most_bytes: usize) -> io::Result<(Vec<u8>, ExitStatus)> {
    // This path leads to the running program even after an upgrade has replaced it on the disk.
    let program =
        if cfg!(target_os = "linux") { PathBuf::from("/proc/self/exe") } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("everturn-search").args([FLAG, &serde_json::to_string(order)?]).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
    let exchange = async {
        if let Some(mut stdin) = child.stdin.take() {
            let _the_status_says_why = stdin.write_all(bytes).await;
        }
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(most_bytes as u64 + 1).read_to_end(&mut output).await?;
        }
        if output.len() > most_bytes {
            return Err(io::Error::from(io::ErrorKind::FileTooLarge));
        }
        let status = child.wait().await?;
        let from_outside = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP];
        if from_outside.iter().any(|signal| status.signal() == Some(signal.as_raw())) {
            return Err(io::Error::other(status.to_string()));
        }
        Ok((output, status))
    };
    timeout(FROZEN_AFTER, exchange).await?
}

impl Reading {
    /// Takes in one process's output, whose last line may be unfinished.
    fn with(mut self, output: &[u8]) -> Result<Self, String> {
        let earlier_time = self.time;
        (self.is_open, self.output_bytes) = (false, self.output_bytes + output.len());
        for report in serde_json::Deserializer::from_slice(output).into_iter::<Report>().map_while(Result::ok)
        {
            match report {
                Report::Unreadable(reason) => return Err(reason),
                Report::Opened => self.is_open = true,
                Report::Page { text, fault, time } => {
                    self.time = earlier_time + time;
                    self.add_page(&text, fault);
                }
            }
        }
        Ok(self)
    }

    fn add_page(&mut self, text: &str, fault: Option<String>) {
        self.pages += 1;
        let page = Some(self.pages);
        let passage = |text: &str| Passage { text: text.to_owned(), heading: None, page };
        self.passages.extend(split(text).into_iter().map(passage));
        if let Some(fault) = fault {
            self.faulty_pages += 1;
            self.first_fault.get_or_insert(format!("page {} {fault}", self.pages));
        }
    }

    fn finish(self, path: &str) -> Result<Vec<Passage>, String> {
        match (self.first_fault, self.passages.is_empty()) {
            (Some(fault), true) => Err(format!("None of its text can be read; {fault}.")),
            (None, true) => {
                Err("It holds no text, as is usual for a scan; add text to it with OCR.".to_owned())
            }
            (Some(fault), false) => {
                tracing::warn!(path, pages = self.faulty_pages, fault, "a PDF is indexed without some pages");
                Ok(self.passages)
            }
            (None, false) => Ok(self.passages),
        }
    }
}
