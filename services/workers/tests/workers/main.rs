//! The domain under virtual time, with the gateway's own code for claims and steps.
#![allow(clippy::unwrap_used)]

mod leases;
mod offers;
mod storm;
mod world;
