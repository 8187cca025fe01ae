//! Loopback stand-ins for outside vendors, for tests.

mod bank;
pub mod expo;
mod gate;
pub mod github;
pub mod mail;
mod model;
pub mod slack;
pub mod telegram;
mod tool;
pub mod webhook;

pub use bank::{FakeBank, Payment};
pub use gate::Gate;
pub use model::{Call, FakeModel, Format, HostedTool, Quirk, Reply, Request, Stop, StreamBuilder, Tokens};
pub use tool::{FakeTool, ToolReply, ToolRequest};
