//! What the other services know of the projects domain.

use everturn_contracts::conversation;
use everturn_descriptor::{Descriptor, Metric, register, resource::ResourceKind};

mod connections;
pub mod erasure;
pub mod erasure_record;
pub mod inbox;
pub mod retention;
mod secrets;
mod tenants;
pub mod token;
mod uploads;
pub mod user_list;

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    resources: &[
        ResourceKind::of::<secrets::Secrets>(),
        ResourceKind::of::<connections::Connections>(),
        ResourceKind::of::<retention::RetentionPeriod>(),
        ResourceKind::of::<tenants::Tenants>(),
    ],
    needed_by: &[conversation::KIND],
    fork_rule: Some(uploads::FORK_RULE),
    metrics: &[Metric::counter("everturn_uncertain_calls_total", "Tool calls whose outcome nobody knows")],
    ..Descriptor::new("projects")
};
register!(DESCRIPTOR);
