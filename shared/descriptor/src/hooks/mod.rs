//! Connections to vendors: their fields, and their webhooks. The gateway links this crate, so that a
//! webhook is verified and stored while its domain is down.
//!
//! To add a vendor, implement [`Kind`] and list it among a [`Descriptor`](crate::Descriptor)'s channels. A gateway
//! that links the descriptor serves its connections and its webhook. Its domain finds each [`Delivery`] as an
//! obligation on a router's stream, and `everturn-channel` says how to go on from there.

mod connections;
mod delivery;
mod renewed;
mod status;

use std::collections::BTreeSet;

use bytes::Bytes;
use everturn_base::{Invalid, Timestamp};
use everturn_contracts::limits;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use connections::{Connected, Connections, Declaration};
pub use delivery::{Delivery, content_of, request_redelivery, request_thread};
pub use everturn_secrets::Credentials;
pub use http::HeaderMap;
pub use status::{
    CheckedConnection, Health, RECEIVING, SENDING, StatusReport, check_connections, read_status,
    report_status,
};

/// Returns the kinds of connection of every domain that this program links.
pub fn kinds() -> impl Iterator<Item = &'static dyn Kind> {
    crate::Descriptor::all().iter().flat_map(|descriptor| descriptor.channels).copied()
}

/// What the gateway needs to know of one vendor. Nothing here does I/O.
pub trait Kind: Sync {
    /// The value of `kind`, and the channel of its conversations.
    fn name(&self) -> &'static str;

    /// The fields that are sealed on arrival. Each is a string, and [`Kind::check`] says which are required.
    fn credentials(&self) -> &'static [&'static str];

    /// The names of its other fields, beside `kind`, `agent`, `api_url` and `steer`.
    fn settings(&self) -> &'static [&'static str];

    /// The names of the settings that hold a server's URL. Like `api_url`, they must be within the project's reach.
    fn addresses(&self) -> &'static [&'static str] {
        &[]
    }

    /// Checks the settings and the credentials, using [`parse_settings`]. An error must not repeat a credential.
    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid>;

    /// Proves that the vendor sent a request, before reading anything else in it.
    fn verify(&self, connected: &Connected, request: &Request) -> Result<Verified, Refusal>;

    /// Checks where a new thread is to be opened. `to` becomes the router's place.
    fn check_place(&self, to: &str) -> Result<(), Invalid> {
        let _ = to;
        Err(Invalid::new("to", format!("a {} connection cannot open a thread", self.name())))
    }

    /// Returns whether this kind's domain performs `hook::Redelivery`.
    fn redelivers(&self) -> bool {
        false
    }

    fn largest_body(&self) -> usize {
        limits::REQUEST_BYTES
    }
}

pub fn kind(name: &str) -> Result<&'static dyn Kind, Invalid> {
    kinds().find(|kind| kind.name() == name).ok_or_else(|| {
        let names: Vec<_> = kinds().map(|kind| kind.name()).collect();
        Invalid::new("kind", format!("must be one of: {}", names.join(", ")))
    })
}

/// Returns every field that a connection of any kind may have.
pub fn fields() -> Vec<String> {
    let own = kinds().flat_map(|kind| kind.credentials().iter().chain(kind.settings()));
    let all: BTreeSet<_> = ["kind", "agent", "api_url", "steer"].iter().chain(own).collect();
    all.into_iter().map(ToString::to_string).collect()
}

/// A webhook as it arrived.
pub struct Request<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a Bytes,
    pub now: Timestamp,
}

impl Request<'_> {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Debug, PartialEq)]
pub enum Verified {
    /// Store it, then answer 200.
    Deliver(Delivery),
    /// Answer 200 with this JSON, as for a challenge.
    Answer(Value),
    /// Answer 200 and store nothing, because no domain needs it.
    Ignore,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// Nothing proves that the vendor sent the request just now. The gateway answers 401.
    Unproven(&'static str),
    /// The request cannot be understood. The gateway answers 400.
    Malformed(Invalid),
}

/// Reads a kind's own fields, and refuses one that `T` does not know.
pub fn parse_settings<T: DeserializeOwned>(settings: &Map<String, Value>) -> Result<T, Invalid> {
    crate::api::strictly(settings, "body", &[])
}
