//! The rules by which users' own workers hold work and record its steps.
//!
//! [`Board`] folds a conversation into the work that it has for them. The gateway changes it through [`Holder`], with
//! conditional appends, so any gateway serves any call. The domain only offers the work and watches the leases.

use everturn_contracts::work::DOMAIN;
use everturn_descriptor::{Descriptor, Metric, register};

mod board;
pub mod claim;
mod closing;
mod commit;
pub mod dispatch;
mod grant;
mod history;
mod holder;
mod lease_id;
pub mod limits;
mod offers;
mod outcomes;
pub mod protocol;
mod retries;
mod sources;
mod steps;
pub mod survey;
mod tools;
pub mod upkeep;
mod waiting;
mod work;

pub use self::{
    board::{Board, BoardEvent, is_to_worker},
    closing::Written,
    commit::pending_signals,
    grant::grant,
    holder::{CHECKPOINTS, Holder},
    lease_id::LeaseId,
    offers::{HeldLease, Offer},
    work::Lease,
};

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    bookkeeping: &["work/"],
    metrics: &[
        Metric::gauge("everturn_unclaimed_work", "Turns and calls that wait for a user's worker"),
        Metric::gauge("everturn_leased_work", "Turns and calls that users' workers hold"),
    ],
    ..Descriptor::new(DOMAIN)
};
register!(DESCRIPTOR);
