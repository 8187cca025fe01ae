//! The gateway and the agent as separate processes, through HTTP.

mod agents;
mod bad_input;
mod conversations;
mod outages;
mod streams;
mod turns;
