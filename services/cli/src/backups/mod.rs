//! Keeps encrypted backups in an object store. `docs/operations/backups.md` is the manual.
//!
//! A *chain* is a full backup with the incremental ones that build on it.
//!
//! - `store` reaches the store, and `cipher` encrypts what goes there.
//! - `inventory` tells from the objects' names which backups there are.
//! - `writing` adds a backup, `reading` reads one, and `pruning` deletes the old ones.

mod cipher;
mod inventory;
mod pruning;
mod reading;
mod store;
mod writing;

pub use cipher::{Key, Unreadable};
pub use inventory::{BackupId, Installation, Inventory, Listed, State};
pub use store::{Object, Store};
pub use writing::{Policy, Written, pipe_backup};
