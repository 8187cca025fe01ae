//! GitHub never retries a webhook, so the domain asks for the failed ones at start-up and on command.

use std::{collections::HashSet, time::Duration};

use everturn_channel::ConnectionState;
use everturn_contracts::connection::Connection;
use everturn_github_contract::limits;
use everturn_github_contract::{KIND, is_repository_name};
use everturn_sdk::{
    Backoff, Definition, Failure, Keeper, Keeps, Nothing, Plan, Processor, Streams, Timestamp,
};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Api, Call, GitHub, codes};

/// The gateway may start later than this domain, so a round that found work or failed is followed by another.
const ROUNDS: u32 = 4;
const PAUSES: Backoff = Backoff { first: Duration::from_secs(30), longest: Duration::from_secs(5 * 60) };

/// This processor asks for redeliveries whenever a worker takes over a connection, and whenever the
/// connection changes.
pub(crate) struct Redeliverer(pub GitHub);

/// The job holds the revision's seal, so that a change to the connection starts it again.
#[derive(PartialEq)]
struct Redeliver(String);

impl Processor for Redeliverer {
    /// This name is stored in the journal, so it must not follow the name of the type.
    const NAME: &'static str = "sweeper";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = ConnectionState;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &ConnectionState, plan: &mut Plan<Self>) {
        if let Some(connection) = declared.of_kind(KIND) {
            plan.keep(Redeliver(connection.seal.clone()));
        }
    }
}

impl Keeps<Redeliver> for Redeliverer {
    async fn keep(&self, keeper: &Keeper<Self>, _: &Redeliver) -> Result<(), Failure> {
        let connection = keeper.stream().id();
        for round in 1..=ROUNDS {
            let asked =
                async { redeliver_failed(&self.0.open(keeper, connection.name()).await?).await }.await;
            match &asked {
                Ok(0) => break,
                Ok(deliveries) => tracing::info!(%connection, deliveries, "asked for failed deliveries"),
                Err(failure) => {
                    tracing::warn!(%connection, code = codes::of(failure), "could not ask for failed deliveries");
                }
            }
            let least = match asked {
                Err(Failure::Permanent(_)) => break,
                Err(Failure::Transient { retry_after, .. }) => retry_after,
                _ => None,
            };
            tokio::time::sleep(PAUSES.delay(round).max(least.unwrap_or_default())).await;
        }
        // The job never ends, because the connection's next owner would not start a job that had ended.
        std::future::pending().await
    }
}

#[derive(Deserialize)]
struct Delivery {
    id: u64,
    /// A delivery and its redeliveries share this id.
    guid: String,
    delivered_at: Timestamp,
    status_code: u16,
}

/// Asks for failed deliveries, and returns how many. A repository that refuses is reported after the others
/// are done.
pub(crate) async fn redeliver_failed(api: &Api<'_>) -> Result<u64, Failure> {
    if api.is_app() {
        return redeliver_for_hook(api, Call::account("/app/hook/deliveries")).await;
    }
    let (mut asked, mut refusal) = (0, None);
    for repository in repositories(api).await? {
        match redeliver_for_repository(api, &repository).await {
            Err(failure @ Failure::Permanent(_)) => refusal = refusal.or(Some(failure)),
            count => asked += count?,
        }
    }
    refusal.map_or(Ok(asked), Err)
}

/// Returns the repositories whose webhooks a token may be able to read.
async fn repositories(api: &Api<'_>) -> Result<Vec<String>, Failure> {
    let mut names = api.settings.allowed_repositories.clone();
    if names.is_empty() {
        let take = |page: Vec<Value>| {
            let own = page.iter().filter(|repository| repository["permissions"]["admin"] == true);
            let found = own.filter_map(|repository| repository["full_name"].as_str());
            names.extend(found.filter(|name| is_repository_name(name)).map(str::to_owned));
            true
        };
        api.pages(Call::account("/user/repos"), take).await?;
    }
    Ok(names)
}

async fn redeliver_for_repository(api: &Api<'_>, repository: &str) -> Result<u64, Failure> {
    let path = format!("/hooks/{}/{}", api.connected.project, api.connected.name);
    let is_ours = |hook: &&Value| {
        let url = hook["config"]["url"].as_str().unwrap_or_default();
        percent_decode_str(url).decode_utf8_lossy().ends_with(&path)
    };
    let (mut hooks, mut asked) = (Vec::new(), 0);
    let take = |page: Vec<Value>| {
        hooks.extend(page.iter().filter(is_ours).filter_map(|hook| hook["id"].as_u64()));
        true
    };
    api.pages(Call::repository(repository, "/hooks"), take).await?;
    for hook in hooks {
        asked += redeliver_for_hook(api, Call::repository(repository, format!("/hooks/{hook}/deliveries")))
            .await?;
    }
    Ok(asked)
}

async fn redeliver_for_hook(api: &Api<'_>, deliveries: Call) -> Result<u64, Failure> {
    let (mut arrived, mut failed, now) = (HashSet::new(), Vec::new(), api.now());
    let mut pages = 0;
    // The newest deliveries come first, and are worth asking for even if the list is too long to finish.
    let take = |page: Vec<Delivery>| {
        for delivery in page {
            match delivery.status_code {
                _ if now.since(delivery.delivered_at) > limits::DELIVERY_LIFE => return false,
                200..300 => {
                    arrived.insert(delivery.guid);
                }
                _ => failed.push(delivery),
            }
        }
        pages += 1;
        pages < limits::GITHUB_PAGES
    };
    api.pages(deliveries.clone(), take).await?;
    let mut asked = 0;
    for Delivery { id, .. } in
        failed.into_iter().rev().filter(|delivery| arrived.insert(delivery.guid.clone()))
    {
        let asking = deliveries.clone().join(format!("/{id}/attempts")).post(json!({})).safe_to_repeat();
        match api.send(&asking).await {
            Ok(_) => asked += 1,
            // GitHub no longer keeps this delivery.
            Err(Failure::Permanent(fault)) if fault.code != codes::FORBIDDEN => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(asked)
}
