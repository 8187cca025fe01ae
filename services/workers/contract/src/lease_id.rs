//! The name by which a worker shows that it holds a lease.

use std::fmt;

use everturn_base::StreamId;
use everturn_contracts::approval;

use crate::Lease;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseId {
    pub stream: StreamId,
    pub epoch: u64,
    pub nonce: String,
}

impl LeaseId {
    /// The length of a nonce, in hexadecimal.
    pub const NONCE_BYTES: usize = 16;

    pub fn new(stream: &StreamId, lease: &Lease) -> Self {
        Self { stream: stream.clone(), epoch: lease.epoch, nonce: lease.nonce.clone() }
    }

    pub fn parse(project: &str, id: &str) -> Option<Self> {
        let (nonce, rest) = id.split_once('.')?;
        let (stream, epoch) = approval::parse_id(project, rest)?;
        Some(Self { stream, epoch, nonce: nonce.to_owned() })
    }

    pub fn names(&self, lease: &Lease) -> bool {
        (self.epoch, &self.nonce) == (lease.epoch, &lease.nonce)
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.nonce, approval::id(&self.stream, self.epoch))
    }
}
