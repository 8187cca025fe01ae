//! The limits of search. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_contracts::limits::*;

/// The longest query.
pub const QUERY_BYTES: usize = 2 * KIB;
/// The most results of one search.
pub const SEARCH_RESULTS: usize = 100;
pub const SEARCH_RESULTS_DEFAULT: usize = 10;
/// A list of conversations by their words covers this many of the latest passages that hold the words.
pub const LISTED_PASSAGES: usize = 1000;
/// The most unreadable files that the report on a folder names.
pub const REPORTED_FILES: usize = 100;
/// The longest passage, and the most of the headings that it stands under.
pub const PASSAGE_BYTES: usize = 2000;
pub const HEADING_BYTES: usize = 256;
/// The processor time for parsing one HTML file.
pub const HTML_TIME: Duration = Duration::from_secs(10);
/// The processor time for one PDF, and for opening it or reading one of its pages.
pub const PDF_TIME: Duration = Duration::from_secs(60);
pub const PDF_PAGE_TIME: Duration = Duration::from_secs(10);
/// The most memory for reading a PDF. The reader gets a quarter of the service's budget if that is less.
pub const PDF_MEMORY_BYTES: usize = 512 * MIB;
/// The most text that one PDF may hold.
pub const PDF_TEXT_BYTES: usize = 8 * MIB;
/// How many of a PDF's pages may exhaust the reader's time or memory before the whole file counts as unreadable.
pub const PDF_FATAL_PAGES: usize = 8;
