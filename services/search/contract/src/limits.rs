//! The limits of search. The manual's page on limits states each one.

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
