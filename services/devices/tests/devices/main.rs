#![allow(clippy::unwrap_used)]

mod notifying;
mod pushes;
mod receipts;
mod stalls;
mod webhooks;
mod world;
