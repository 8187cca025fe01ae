//! Finds, fetches and runs a nats-server on this machine.

mod broker;
mod error;
mod locate;
mod lock;
mod tether;

pub use broker::LocalBroker;
pub use error::Error;
pub use locate::locate;
pub use tether::Tethered;
