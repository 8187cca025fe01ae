//! Says which tokens may use a route, and whether the audit trail records its use.

use everturn_descriptor::api::Level;
use serde_json::json;
use utoipa::openapi::extensions::Extensions;

use crate::http::{
    caller::Caller,
    problem::{Result, forbidden},
};

/// The least level that a route asks for. A route is closed to the scopes `run` and `work`, and to tokens that are
/// limited to a tenant, unless it opts in. So a new route cannot show one tenant's data to another by an oversight.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub level: Level,
    is_for_run: bool,
    is_for_work: bool,
    is_for_tenants: bool,
    /// Whether a tenant's or a user's token may name a conversation that does not exist yet.
    pub may_create: bool,
    /// Whether the audit trail records the route's writes. It does unless the route opts out, so a new administrative
    /// act cannot be forgotten.
    pub is_audited: bool,
}

impl From<Level> for Access {
    fn from(level: Level) -> Self {
        Self {
            level,
            is_for_run: false,
            is_for_work: false,
            is_for_tenants: false,
            may_create: false,
            is_audited: true,
        }
    }
}

impl Access {
    /// Opens the route to the scope `run`, whatever its level.
    pub fn for_run(self) -> Self {
        Self { is_for_run: true, ..self }
    }

    /// Opens the route to the scope `work`, whatever its level.
    pub fn for_work(self) -> Self {
        Self { is_for_work: true, ..self }
    }

    /// Opens the route to tokens that are limited to a tenant. The guard checks that a conversation in the path is
    /// the tenant's. The handler must confine whatever else it reaches, with the methods in `tenancy`.
    pub fn for_tenants(self) -> Self {
        Self { is_for_tenants: true, ..self }
    }

    /// Works like [`Access::for_tenants`], for a handler that binds a new conversation to the tenant or the user as
    /// it creates it, or that only reads, and shows a new conversation as empty.
    pub fn for_tenants_to_create(self) -> Self {
        Self { may_create: true, ..self.for_tenants() }
    }

    /// Keeps the route out of the audit trail, because it is everyday traffic that its own stream records.
    pub fn for_traffic(self) -> Self {
        Self { is_audited: false, ..self }
    }

    /// Leaves the audit trail to the handler, which calls `audit::recorded`, because the path does not say what it does.
    pub fn audited_by_handler(self) -> Self {
        Self { is_audited: false, ..self }
    }

    pub fn check(self, caller: &Caller) -> Result<()> {
        if caller.only_works() {
            if !self.is_for_work {
                return Err(forbidden("a token with the scope `work` may only declare, take and do work"));
            }
        } else if !caller.only_runs() {
            caller.require(self.level)?;
        } else if !self.is_for_run {
            return Err(forbidden("a token with the scope `run` may only send, follow and cancel"));
        }
        if caller.tenant().is_some() && !self.is_for_tenants {
            return Err(forbidden("this needs a token that is not limited to a tenant"));
        }
        Ok(())
    }

    /// Returns what the OpenAPI document says about it.
    pub fn documented(self) -> Extensions {
        let opened =
            [("x-run", self.is_for_run), ("x-work", self.is_for_work), ("x-tenant", self.is_for_tenants)];
        let opened = opened.into_iter().filter(|(_, is_open)| *is_open).map(|(name, _)| (name, json!(true)));
        opened.chain([("x-scope", json!(self.level))]).collect()
    }
}
