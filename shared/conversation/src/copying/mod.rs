//! Copies streams, for forks and imports. The copied events cause no work to be done again.
//!
//! A copy keeps its events' offsets, since they are the ids by which events refer to each other.

mod blobs;
mod closing;
mod fork;
mod importer;
mod past;

pub use blobs::blobs_in;
pub use closing::OpenWork;
pub use fork::{Fork, Forking};
pub use importer::Importer;
