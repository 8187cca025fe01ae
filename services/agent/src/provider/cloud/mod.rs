//! Supports Azure, Bedrock and Vertex, which have their own addresses and short-lived credentials.

mod context;
mod identity;
mod route;
#[cfg(test)]
mod tests;

pub(super) use self::{context::operators_context, identity::Identity, route::Route};
