//! What the file may declare: one section for each kind of resource.

use std::ops::Deref;

use everturn_base::{Invalid, check_id};
use everturn_descriptor::resource::ResourceKind;
use everturn_gateway::ListedKind;
use serde_json::Value;

pub struct Section {
    listed: ListedKind,
    /// It is `None` for a kind that the gateway links and this program does not.
    linked: Option<&'static ResourceKind>,
}

impl Deref for Section {
    type Target = ListedKind;

    fn deref(&self) -> &ListedKind {
        &self.listed
    }
}

impl Section {
    /// Returns the sections that this program knows. Each may refer to those before it.
    pub fn linked() -> Vec<Self> {
        Self::of_gateway(ResourceKind::all().into_iter().map(Into::into).collect())
    }

    /// Returns the sections of a gateway, which may have been built with more descriptors than this program.
    pub fn of_gateway(kinds: Vec<ListedKind>) -> Vec<Self> {
        let linked = |name: &str| ResourceKind::all().into_iter().find(|kind| kind.about.plural == name);
        kinds.into_iter().map(|listed| Self { linked: linked(&listed.name), listed }).collect()
    }

    pub fn check_name(&self, field: &str, name: &str) -> Result<(), Invalid> {
        self.linked.map_or_else(|| check_id(field, name), |kind| (kind.check_name)(field, name))
    }

    /// Checks a table, and returns the body to send. What only the gateway knows is left for it to check.
    pub fn check(&self, table: Value) -> Result<Value, Invalid> {
        let is_gateways_variant = |kind: &ResourceKind| {
            table["kind"].as_str().is_some_and(|variant| {
                self.variants.iter().any(|listed| listed == variant) && !(kind.variants)().contains(&variant)
            })
        };
        match self.linked {
            Some(kind) if !is_gateways_variant(kind) => (kind.check)(table),
            _ => Ok(table),
        }
    }

    /// Returns the body that would declare what the API shows, if that can be known.
    pub fn declaration_of(&self, shown: Value) -> Option<Value> {
        (self.linked?.declaration_of)(shown)
    }

    /// Says whether `--prune` may delete what the API shows. A kind that this program does not know is spared.
    pub fn may_prune(&self, shown: &Value) -> bool {
        self.linked.is_some_and(|kind| (kind.may_prune)(shown))
    }
}
