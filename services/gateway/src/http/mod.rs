//! The HTTP plumbing on which every resource's routes are built. It knows none of them.

mod access;
pub(crate) mod app;
pub(crate) mod arriving;
pub(crate) mod audit;
pub(crate) mod bearer;
pub(crate) mod caller;
pub(crate) mod channel;
pub(crate) mod cors;
mod guard;
pub(crate) mod input;
pub(crate) mod lineage;
pub(crate) mod memory;
pub(crate) mod observe;
pub(crate) mod problem;
pub(crate) mod project;
pub(crate) mod root_token;
pub(crate) mod routes;
pub(crate) mod sign_on;
pub(crate) mod sse;
pub(crate) mod store;
pub(crate) mod tenancy;
mod token_hold;
pub(crate) mod wrong_tokens;
