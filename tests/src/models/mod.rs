//! The agent and the fake model, held against the vendors' rules and their own packages.

mod bound_thinking;
mod packages;
mod refusals;
mod rig;
mod settings;
mod vendor_clients;
mod vendor_types;
