//! What the other services know of the agent domain.

use everturn_contracts::conversation;
use everturn_descriptor::{Descriptor, Metric, register, resource::ResourceKind};

mod agents;
mod drafts;
pub mod ledger;
pub mod limits;
pub mod memory;
mod providers;
mod runtime_tools;
pub mod skills;

pub use self::{
    agents::Agents,
    providers::references::{DEFAULT_MODEL_TOPIC, check_model},
};

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    resources: &[ResourceKind::of::<Agents>(), ResourceKind::of::<providers::Providers>()],
    tool_sets: &[memory::tools::TOOLS, skills::TOOLS, runtime_tools::ASKING, runtime_tools::INTERNAL],
    needed_by: &[conversation::KIND],
    bookkeeping: &["agent/"],
    metrics: &[
        Metric::counter("everturn_model_calls_total", "Requests to models, by how they ended"),
        Metric::counter("everturn_model_tokens_total", "Tokens as the provider counted them"),
        Metric::histogram(
            "everturn_model_time_to_first_token_seconds",
            "From sending a request to a model to its first output",
        ),
    ],
    ..Descriptor::new("agent")
};
register!(DESCRIPTOR);
