//! The parts of the HTTP API that need no server: errors, pages, input, and deadlines on the journal.
//!
//! The gateway builds on them, and so does each [`Resource`](crate::resource::Resource).

mod code;
mod input;
mod page;
mod problem;
pub mod references;
pub mod store;

pub use code::Code;
pub use http::StatusCode;
pub use input::{Body, KEY_HEADER, header, idempotency_key, parse_query, strictly};
pub use page::{Page, Paging, limit};
pub use problem::{Document, Problem, RaisedBy, Result};

/// The least that a route asks of a token. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Any token of the project, even one that a browser holds.
    Chat,
    /// A token with the scope `operate`.
    Operate,
    /// A token with the scope `admin`.
    Admin,
    /// The installation's token, `EVERTURN_TOKEN`.
    Root,
}

/// The HTTP methods that a resource's routes may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// `GET`
    Get,
    /// `PUT`
    Put,
    /// `POST`
    Post,
    /// `PATCH`
    Patch,
    /// `DELETE`
    Delete,
}
