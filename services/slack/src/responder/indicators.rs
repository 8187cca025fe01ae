//! Indicators show the agent's progress: a reaction, a title, a status and a draft. No message waits for an
//! indicator, and one that fails is not retried.

use std::time::Duration;

use everturn_channel::{DraftStarted, LiveText};
use everturn_contracts::limits;
use everturn_contracts::overview::Overview;
use everturn_sdk::{Failure, Keeper, Keeps, Timestamp};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Responder;
use crate::{
    Address,
    api::{self, Api, UPDATE},
    mrkdwn,
};

const SET_STATUS: &str = "assistant.threads.setStatus";
const STATUS_RENEWAL: Duration = Duration::from_secs(60);
/// A reply that is written faster than this is posted without a draft.
const DRAFT_AFTER: Duration = Duration::from_millis(1500);
/// All the drafts of a connection share this gap between edits. It leaves room for final replies within
/// Slack's 50 edits a minute.
const EDIT_GAP: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub(super) struct Job {
    pub connection: String,
    pub address: Address,
    pub indicator: Indicator,
}

#[derive(PartialEq)]
pub(super) enum Indicator {
    Reaction { ts: String },
    Title,
    Working { until: Timestamp },
    Idle,
    Draft { turn: u64 },
    UpdateDraft { turn: u64, ts: String },
}

impl Keeps<Job> for Responder {
    async fn keep(
        &self,
        keeper: &Keeper<Self>,
        Job { connection, address, indicator }: &Job,
    ) -> Result<(), Failure> {
        let Ok(api) = self.slack.open(keeper.store(), keeper.stream().id().project(), connection).await
        else {
            return Ok(());
        };
        let Address { channel, thread_ts } = address;
        let about_thread =
            |field: &str, text: &str| json!({"channel_id": channel, "thread_ts": thread_ts, field: text});
        let status = |text| {
            self.edit_locks.of(channel, thread_ts).edit(api.clone(), SET_STATUS, about_thread("status", text))
        };
        match indicator {
            Indicator::Reaction { ts } => api.call_in_background(
                "reactions.add",
                json!({"channel": channel, "timestamp": ts, "name": "eyes"}),
            ),
            Indicator::Title => {
                let overview = keeper.stream().view::<Overview>("overview").await.ok();
                if let Some(title) = overview.as_ref().and_then(|overview| overview.state.title.as_ref()) {
                    api.call_in_background("assistant.threads.setTitle", about_thread("title", title));
                }
            }
            Indicator::Working { until } => {
                while api.host.now() < *until && status("is thinking…").await {
                    sleep(STATUS_RENEWAL).await;
                }
            }
            Indicator::Idle => {
                status("").await;
            }
            Indicator::Draft { turn } => return draft(keeper, *turn).await,
            Indicator::UpdateDraft { turn, ts } => {
                self.update_draft(&api, &LiveText::follow(keeper.stream(), *turn), channel, ts).await
            }
        }
        Ok(())
    }
}

async fn draft(keeper: &Keeper<Responder>, turn: u64) -> Result<(), Failure> {
    let live = LiveText::follow(keeper.stream(), turn);
    loop {
        live.changed().await;
        sleep(DRAFT_AFTER).await;
        let mut text = live.text();
        text.truncate(text.floor_char_boundary(limits::EXCERPT_BYTES));
        if !text.trim().is_empty() {
            return keeper.record(turn, DraftStarted { turn, text }).await;
        }
    }
}

impl Responder {
    async fn update_draft(&self, api: &Api, live: &LiveText, channel: &str, ts: &str) {
        let mut shown = None;
        loop {
            live.changed().await;
            sleep(EDIT_GAP).await;
            while let Err(wait) = api.try_acquire("drafts", EDIT_GAP) {
                sleep(wait).await;
            }
            let edit = edit(channel, ts, &live.text());
            if shown.replace(edit.clone()).is_none_or(|shown| shown != edit)
                && !self.edit_locks.of(channel, ts).edit(api.clone(), UPDATE, edit).await
            {
                return;
            }
        }
    }
}

/// Returns the arguments that make a draft show this text.
pub(super) fn edit(channel: &str, ts: &str, markdown: &str) -> Value {
    let mut edit = api::message(channel, mrkdwn::beginning(markdown, true).as_deref().unwrap_or("…"));
    edit["ts"] = ts.into();
    edit
}
