//! The gateway and the agent as separate processes, through HTTP.

mod agents;
mod approvals;
mod attachments;
mod bad_input;
mod calls;
mod chat_tokens;
mod console;
mod controls;
mod conversations;
mod definitions;
pub mod desk;
mod forks;
mod outages;
mod own_loop;
mod processors;
mod projects;
mod scopes;
mod secrets;
mod streams;
mod turns;
