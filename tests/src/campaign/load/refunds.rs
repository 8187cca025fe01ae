//! A customer asks for a refund, and a person approves it, but never a second try.

use anyhow::{Result, ensure};
use everturn_contracts::turns::{Turn, Wait};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Client, MOST_STEPS};
use crate::campaign::gateways::{PATIENCE, PROJECT, RETRY_PAUSE};

impl Client {
    pub(super) async fn ask_for_refund(&mut self, agent: Option<&str>, step: u32) -> Result<()> {
        // The amount is all that the bank learns, so it identifies the refund.
        let cents = self.id as u32 * MOST_STEPS + step;
        let stream = format!("conversations/refund-{cents}");
        let mut message = json!({"text": format!("refund {cents}")});
        if let Some(agent) = agent {
            message["agent"] = agent.into();
        }
        let turn = self.send(&stream, message, step).await?;
        // No round waits for the turn of a user's worker, so it may have to outlast several.
        let patience = if agent.is_some() { 4 * PATIENCE } else { PATIENCE };
        let (path, deadline) = (format!("{PROJECT}/{stream}/turns/{turn}"), Instant::now() + patience);
        while let turn = self.gateways.get::<Turn>(&path).await?
            && turn.status.is_open()
        {
            ensure!(Instant::now() < deadline, "{path} does not end");
            if let Some(Wait::Approval { id }) = turn.waiting_for.first() {
                self.decide(&format!("{PROJECT}/approvals/{id}")).await?;
            }
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    async fn decide(&self, path: &str) -> Result<()> {
        let is_first_try = self.gateways.get::<Value>(path).await?["reason"] == "tool";
        let verdict = json!({"verdict": if is_first_try { "approve" } else { "reject" }});
        self.gateways.call::<Value>(Method::POST, path, |request| request.json(&verdict)).await.map(drop)
    }
}
