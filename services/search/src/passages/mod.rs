//! Reads files, and cuts text into passages.

mod cut;
mod format;
mod html;
mod markdown;
mod outline;
mod pdf;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, time::Duration};

use everturn_sdk::{Bytes, Host};
use rustix::time::{ClockId, clock_gettime};

pub(crate) use self::cut::split;
pub use self::pdf::read_pdf_if_asked;
use self::{format::Format, outline::Outline};

/// Changes whenever a text would be cut or read differently, so that every index is built again.
pub(crate) const VERSION: u32 = 2;
/// While a file is read and indexed, it takes about this many times its size in memory.
pub(crate) const MEMORY_FACTOR: u64 = 4;
/// The most of a library's message, or of a name from the file, that a reason quotes.
const QUOTED_BYTES: usize = 120;

pub(crate) struct Passage {
    pub text: String,
    /// The headings that it stands under.
    pub heading: Option<String>,
    /// The page of a PDF, counted from 1.
    pub page: Option<u32>,
}

/// Returns a file's passages, or a sentence that says why it cannot be read. It blocks no thread of the runtime.
pub(crate) async fn read_file(host: &Host, path: &str, bytes: Bytes) -> Result<Vec<Passage>, String> {
    let extension = format::extension(path);
    if format::is_pdf(&extension, &bytes) {
        pdf::read(host, path, &bytes).await
    } else {
        off_the_runtime(move || read_text(&extension, &bytes)).await?
    }
}

/// Reads a file of any format but PDF.
fn read_text(extension: &str, bytes: &[u8]) -> Result<Vec<Passage>, String> {
    let (format, mut text) = format::decode(extension, bytes)?;
    if text.contains('\r') {
        text = Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let mut outline = Outline::default();
    match format {
        Format::Plain => outline.add_text(&text),
        Format::Markdown => markdown::read(&text, &mut outline),
        Format::Html => html::read(&text, &mut outline, everturn_search_contract::limits::HTML_TIME)?,
    }
    Ok(outline.finish())
}

async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|_| "Its reader failed on it.".to_owned())
}

/// Readers are timed by the processor's clock, so that a busy machine does not make a good file unreadable.
fn processor_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// Returns the beginning of a text as one line.
fn one_line(text: &str, most_bytes: usize) -> String {
    let mut line = String::new();
    for word in text.split_whitespace() {
        if line.len() > most_bytes {
            break;
        }
        line.extend([if line.is_empty() { "" } else { " " }, word]);
    }
    line[..line.floor_char_boundary(most_bytes)].trim_end().to_owned()
}
