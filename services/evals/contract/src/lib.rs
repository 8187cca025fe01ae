//! Datasets, their cases, and the runs that evaluate an agent on them. The gateway and the evals domain share these.

use everturn_descriptor::{Descriptor, Metric, register};

pub mod case;
pub mod dataset;
pub mod expect;
pub mod limits;
pub mod lines;
pub mod run;
pub mod summary;
pub mod trial;

pub const DOMAIN: &str = "evals";

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    needed_by: &[run::KIND],
    bookkeeping: &["evaluation/"],
    metrics: &[Metric::counter(
        "everturn_trials_total",
        "Tries at the cases of evaluations, by whether they passed",
    )],
    ..Descriptor::new(DOMAIN)
};
register!(DESCRIPTOR);
