//! Several workers as separate processes.

mod access;
mod former_owner;
mod moves;
mod quiet;
mod versions;
