//! Several workers as separate processes.

mod access;
mod broker_limits;
mod connections;
mod dispatch;
mod drain;
mod former_owner;
mod messages;
mod moves;
mod quiet;
mod versions;
