//! What the brokers say of themselves on their monitoring ports.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::support::brokers::{Brokers, eventually};

/// Picks a broker by what it does when the fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    FleetLeader,
    ShardLeader(usize),
    MetaLeader,
    Node(usize),
}

pub async fn node_in_role(brokers: &Brokers, role: Role) -> Result<usize> {
    let stream = match role {
        Role::Node(node) => return Ok(node),
        Role::MetaLeader => None,
        Role::FleetLeader => Some("KV_everturn_fleet".to_owned()),
        Role::ShardLeader(shard) => Some(format!("everturn_journal_{shard}")),
    };
    let http = client()?;
    eventually(|| async {
        let jsz: Value = http.get(brokers.monitor_url(0) + "/jsz?streams=true").send().await?.json().await?;
        let mut streams = jsz["account_details"][0]["stream_detail"].as_array().into_iter().flatten();
        let group = match &stream {
            Some(name) => {
                &streams.find(|stream| stream["name"] == *name).context("no such stream")?["cluster"]
            }
            None => &jsz["meta_cluster"],
        };
        let leader = group["leader"].as_str().with_context(|| format!("there is no {role:?}"))?;
        Ok(leader.trim_start_matches('n').parse()?)
    })
    .await
}

pub async fn caught_up(brokers: &Brokers) -> Result<()> {
    let http = client()?;
    for node in 0..brokers.len() {
        let healthy = eventually(|| async {
            let answer = http.get(brokers.monitor_url(node) + "/healthz").send().await?;
            ensure!(answer.status().is_success(), "{}", answer.text().await?);
            Ok(())
        });
        healthy.await.with_context(|| format!("broker {node} stays unhealthy"))?;
    }
    Ok(())
}

fn client() -> reqwest::Result<reqwest::Client> {
    everturn_http::client_builder().no_proxy().timeout(Duration::from_secs(5)).build()
}
