//! Tenants, as a kind of resource.

use everturn_base::Invalid;
use everturn_contracts::{tenant::Tenant, usage::check_budget};
use everturn_descriptor::{
    api::Code,
    resource::{About, Declared},
};

pub(crate) struct Tenants;

impl Declared for Tenants {
    const ABOUT: About = About {
        not_found: Code::not_found("tenant_not_found"),
        ..About::new("tenants", "tenant", "The budget and the rate of each of the project's own customers.")
    };
    type Definition = Tenant;

    fn validate(tenant: &Tenant) -> Result<(), Invalid> {
        check_budget("monthly_budget_usd", tenant.monthly_budget_usd)
    }
}
