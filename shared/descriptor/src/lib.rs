//! How a domain tells the other services what it adds to an installation.
//!
//! A domain's contract crate exports one [`Descriptor`] and names it in [`register!`]. Any program that links the
//! crate then finds it in [`Descriptor::all`], so no service keeps a list of domains.
//!
//! ```
//! use everturn_descriptor::{Descriptor, register};
//!
//! pub static DESCRIPTOR: Descriptor = Descriptor { bookkeeping: &["shop/"], ..Descriptor::new("shop") };
//! register!(DESCRIPTOR);
//!
//! assert!(Descriptor::all().iter().any(|descriptor| descriptor.domain == "shop"));
//! ```

pub mod addresses;
pub mod admission;
pub mod api;
pub mod built_in;
pub mod fork;
pub mod hooks;
pub mod names;
pub mod resource;
pub mod suspension;

use std::{collections::BTreeMap, sync::LazyLock};

use everturn_contracts::{
    hook,
    project::{Limits, Project, REGISTRY},
};
use everturn_journal::Journal;

pub use everturn_telemetry::Metric;
#[doc(hidden)]
pub use everturn_telemetry::MetricList;
#[doc(hidden)]
pub use inventory::submit;

/// What one domain adds to an installation. Start from [`Descriptor::new`].
pub struct Descriptor {
    /// The domain's name.
    pub domain: &'static str,
    /// The kinds of resource that users declare for it.
    pub resources: &'static [resource::ResourceKind],
    /// The tools that it hosts, which agents get by name.
    pub tool_sets: &'static [built_in::Set],
    /// The kinds of connection that it serves.
    pub channels: &'static [&'static dyn hooks::Kind],
    /// The kinds of stream that give it work, apart from its channels' webhooks. `everturn doctor` fails if
    /// such a stream exists and the domain has never run.
    pub needed_by: &'static [&'static str],
    /// The prefixes of the event types with which it keeps its own records on a conversation. The console folds
    /// such events away, unless they report a failure.
    pub bookkeeping: &'static [&'static str],
    /// What a fork of a conversation keeps of its events, if anything.
    pub fork_rule: Option<fork::ForkRule>,
    /// The metrics that its workers report.
    pub metrics: &'static [Metric],
}

#[doc(hidden)]
pub struct Registered(pub &'static Descriptor);

inventory::collect!(Registered);

/// Makes a [`Descriptor`] known to every program that links this crate.
#[macro_export]
macro_rules! register {
    ($descriptor:path) => {
        $crate::submit!($crate::Registered(&$descriptor));
        $crate::submit!($crate::MetricList($descriptor.metrics));
    };
}

impl Descriptor {
    /// Describes a domain that adds nothing but its processors.
    pub const fn new(domain: &'static str) -> Self {
        Self {
            domain,
            resources: &[],
            tool_sets: &[],
            channels: &[],
            needed_by: &[],
            bookkeeping: &[],
            fork_rule: None,
            metrics: &[],
        }
    }

    /// Returns the descriptors that this program links, ordered by their domains' names.
    pub fn all() -> &'static [&'static Self] {
        static ALL: LazyLock<Vec<&Descriptor>> = LazyLock::new(|| {
            let mut all =
                Vec::from_iter(inventory::iter::<Registered>.into_iter().map(|registered| registered.0));
            all.sort_by_key(|descriptor| descriptor.domain);
            all
        });
        &ALL
    }

    /// Returns each domain with the kind and the channel of the streams that give it work, as the fleet's checkup
    /// takes them.
    pub fn needs() -> Vec<(&'static str, &'static str, Option<&'static str>)> {
        let mut needs = Vec::new();
        for Self { domain, needed_by, channels, .. } in Self::all().iter().copied() {
            needs.extend(needed_by.iter().map(|kind| (*domain, *kind, None)));
            needs.extend(channels.iter().map(|channel| (*domain, hook::KIND, Some(channel.name()))));
        }
        needs
    }

    /// Fails if two of the descriptors use one name for the same sort of thing, since one would hide the other.
    pub fn check_distinct(descriptors: &[&Self]) -> Result<(), String> {
        let mut owners = BTreeMap::new();
        for descriptor in descriptors {
            for (sort, name) in descriptor.names() {
                if let Some(first) = owners.insert((sort, name), descriptor.domain) {
                    let second = descriptor.domain;
                    return Err(format!(
                        "the descriptors of {first} and {second} both define the {sort} {name}"
                    ));
                }
            }
        }
        Ok(())
    }

    fn names(&self) -> Vec<(&'static str, &'static str)> {
        let mut names = vec![("domain", self.domain)];
        names.extend(self.resources.iter().map(|kind| ("kind of resource", kind.about.plural)));
        names.extend(self.channels.iter().map(|channel| ("channel", channel.name())));
        for set in self.tool_sets {
            names.push(("set of tools", set.name));
            names.extend(set.functions.iter().map(|function| ("tool", function.name)));
        }
        names
    }
}

/// Returns the limits that the operator has set for a project. It asks the broker only if they have changed.
pub async fn project_limits(journal: &Journal, project: &str) -> everturn_journal::Result<Limits> {
    let revision = journal.cached_definition::<Project>(REGISTRY, project).await?;
    Ok(revision.map(|revision| revision.definition.limits).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::{Descriptor, built_in::Set};

    #[test]
    fn two_descriptors_may_not_share_a_name() {
        const SETS: &[Set] = &[Set { name: "pay", domain: "shop", needs_approval: false, functions: &[] }];
        let shop = Descriptor { tool_sets: SETS, ..Descriptor::new("shop") };
        let bank = Descriptor { tool_sets: SETS, ..Descriptor::new("bank") };
        assert_eq!(Descriptor::check_distinct(&[&shop, &Descriptor::new("pay")]), Ok(()));
        assert_eq!(
            Descriptor::check_distinct(&[&shop, &bank]).unwrap_err(),
            "the descriptors of shop and bank both define the set of tools pay"
        );
        assert!(Descriptor::check_distinct(&[&shop, &Descriptor::new("shop")]).is_err());
    }
}
