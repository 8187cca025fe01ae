//! What the other services know of the tools domain.

use everturn_base::Definition;
use everturn_contracts::tool::Tool;
use everturn_descriptor::{Descriptor, register, resource::ResourceKind};

pub mod accounts;
mod egress;
pub mod limits;
pub mod openapi;
mod tools;

pub use self::tools::{Tools, admit_mount, declared_by_worker, warnings_in_time};

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    resources: &[
        ResourceKind::of::<Tools>(),
        ResourceKind::of::<accounts::Integrations>(),
        ResourceKind::of::<egress::EgressRules>(),
    ],
    needed_by: &[Tool::KIND],
    bookkeeping: &["script/", "tool/"],
    ..Descriptor::new("tools")
};
register!(DESCRIPTOR);
