//! Copies streams, for forks and imports. The copied events cause no work to be done again.
//!
//! A copy keeps its events' offsets, since they are the ids by which events refer to each other.

mod blobs;
mod closing;
mod fork;
mod importer;
mod past;
mod recorded;

pub use blobs::{blobs_among, blobs_in};
pub use closing::OpenWork;
pub use fork::{Fork, Forking};
pub use importer::Importer;
pub use recorded::{RecordedTurn, Unrecorded, copy_import};
