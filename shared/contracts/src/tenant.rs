//! The limits that a project's admin sets on one of the project's own customers.

use everturn_base::{Definition, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One revision of a tenant's limits. A tenant that is not declared has none of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Tenant {
    /// What the tenant's conversations may spend on models in a calendar month, in US dollars.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monthly_budget_usd: Option<f64>,
    /// How many messages the tenant's users may send in a minute, together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages_per_minute: Option<u32>,
}
event!(Tenant = "tenant/revised");

impl Definition for Tenant {
    const KIND: &'static str = "tenants";
}
