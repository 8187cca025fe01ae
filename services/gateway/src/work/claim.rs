//! A worker's wait for work, which is also the heartbeat of its leases.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, extract::State};
use everturn_base::{Invalid, check_id};
use everturn_workers_contract::{
    LeaseId,
    claim::{Claim, ClaimAnswer},
    dispatch::Profile,
    limits,
    protocol::check_version,
};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::http::{
    app::App,
    caller::Caller,
    input::{At, Body, ProjectPath},
    problem::Result,
    store::Store,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Claim)]
pub(crate) struct Claiming {
    protocol: u32,
    /// The SDK and its version, such as `python/0.1.0`.
    sdk: Option<String>,
    /// An id that is new each time the process starts.
    worker: String,
    /// The version of the user's code.
    build: String,
    #[serde(default)]
    agents: BTreeSet<String>,
    #[serde(default)]
    tools: BTreeSet<String>,
    /// How many more leases it can take.
    slots: u32,
    /// The ids of the leases that it holds.
    #[serde(default)]
    holding: Vec<String>,
    /// It is shutting down, and is offered nothing more.
    #[serde(default)]
    draining: bool,
}

impl Claiming {
    fn checked(self, project: String) -> Result<Claim> {
        let Self { protocol, sdk, worker, build, agents, tools, slots, holding, draining } = self;
        check_version(protocol)?;
        check_id("worker", &worker)?;
        check_id("build", &build)?;
        sdk.iter().try_for_each(|sdk| check_id("sdk", sdk))?;
        agents.iter().try_for_each(|name| check_id("agents", name))?;
        tools.iter().try_for_each(|name| check_id("tools", name))?;
        if agents.len() + tools.len() > limits::CLAIM_NAMES {
            let reason = format!("and `tools` may have {} names together at most", limits::CLAIM_NAMES);
            return Err(Invalid::new("agents", reason).into());
        }
        if holding.len() > limits::CLAIM_LEASES {
            return Err(
                Invalid::new("holding", format!("may name {} leases at most", limits::CLAIM_LEASES)).into()
            );
        }
        let mut held = BTreeMap::new();
        for (index, id) in holding.iter().enumerate() {
            let id = LeaseId::parse(&project, id).filter(|id| id.nonce.len() <= LeaseId::NONCE_BYTES);
            let id = id.ok_or_else(|| Invalid::new(format!("holding[{index}]"), "is not a lease's id"))?;
            held.insert(id.nonce.clone(), id);
        }
        // A worker must be able to name all its leases in its next claim.
        let slots = slots.min((limits::CLAIM_LEASES - held.len()) as u32);
        let worker = Profile { id: worker, build, sdk, agents, tools, draining };
        Ok(Claim { project, worker, slots, holding: held })
    }
}

/// Wait for work
///
/// It is also the heartbeat of the leases in `holding`. It answers as soon as there is news.
#[utoipa::path(post, path = "/v1/projects/{project}/work/claim", operation_id = "claim_work",
    params(ProjectPath), request_body = Claiming,
    responses((status = 200, description = "New leases, and news of the held ones", body = ClaimAnswer)))]
pub(crate) async fn claim(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    body: Body,
) -> Result<Json<ClaimAnswer>> {
    // A worker of another version may send fields that this one does not know.
    body.parse_member::<u32>("protocol")?.into_iter().try_for_each(check_version)?;
    let claim = body.parse::<Claiming>()?.checked(at.project)?;
    let confirm = || async { caller.confirm().await.map_err(|problem| problem.0) };
    Ok(Json(Box::pin(claim.wait(&store.0, app.process.draining(), confirm)).await?))
}
