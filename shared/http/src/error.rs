//! Decides whether a failed request may have happened.

use std::{error::Error, time::Duration};

use everturn_processor::Failure;

/// The reason why a request has no usable response. It never holds the URL, which may contain a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// The request was not sent, because it may reach only public addresses and this one is private.
    #[error(
        "the address is not a public one; only a project with `limits.private_addresses` may declare such an address"
    )]
    Forbidden,
    /// The request was not sent, because it is malformed or no connection could be made.
    #[error("the request was not sent: {0}")]
    NotSent(String),
    /// The connection ended before the response did, so the request may have happened.
    #[error("the connection ended before the answer did: {0}")]
    Interrupted(String),
    /// The response was not complete within this time, so the request may have happened.
    #[error("no complete answer came in {0:?}")]
    TimedOut(Duration),
    /// The response's body has more than this many bytes, so the request may have happened.
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
}

/// A server as a domain's failures describe it: its name, and the domain's error codes for it.
#[derive(Clone, Copy, Debug)]
pub struct Peer<'a> {
    /// The subject of a message, such as "Slack" or "the tool".
    pub name: &'a str,
    /// The code for a request that was not sent.
    pub not_sent: &'a str,
    /// The code for a response that was cut off or too large.
    pub interrupted: &'a str,
    /// The code for a response that came too late.
    pub timed_out: &'a str,
}

impl SendError {
    /// Returns the failure of an attempt that ended with this error.
    ///
    /// It is [`Failure::Unknown`] whenever the server may have acted on the request.
    pub fn into_failure(self, peer: &Peer) -> Failure {
        let name = peer.name;
        match &self {
            Self::Forbidden => Failure::permanent("address_forbidden", self),
            Self::NotSent(cause) => {
                Failure::transient(peer.not_sent, format!("{name} could not be reached: {cause}"))
            }
            Self::Interrupted(cause) => Failure::unknown(
                peer.interrupted,
                format!("the connection to {name} ended before the answer did: {cause}"),
            ),
            Self::TimedOut(time) => {
                Failure::unknown(peer.timed_out, format!("{name} gave no answer in {} s", time.as_secs_f32()))
            }
            Self::TooLarge(limit) => {
                Failure::unknown(peer.interrupted, format!("{name} answered with more than {limit} bytes"))
            }
        }
    }
}

impl From<&reqwest::Error> for SendError {
    fn from(error: &reqwest::Error) -> Self {
        // Only the innermost cause is kept, because reqwest's own message repeats the URL.
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        if let Some(refusal) = root.and_then(|root| root.downcast_ref::<Self>()) {
            return refusal.clone();
        }
        let cause = root.map_or_else(|| "no cause is known".to_owned(), ToString::to_string);
        if error.is_connect() || error.is_builder() { Self::NotSent(cause) } else { Self::Interrupted(cause) }
    }
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        Self::from(&error)
    }
}
