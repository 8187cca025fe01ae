#![expect(clippy::unwrap_used, reason = "a failure here is a test's failure")]

mod accounts;
mod egress;
mod guards;
mod http;
mod live;
mod mcp_http;
mod mcp_stdio;
mod memory;
mod neighbours;
mod network;
mod openapi;
mod recovery;
mod rest;
mod results;
mod script_calls;
mod script_engine;
mod script_volume;
mod suspension;
mod world;
