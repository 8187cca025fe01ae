//! Cosmetics. No message waits for one, and one that fails is left at that.

use std::time::Duration;

use everturn_base::limits;
use everturn_channel::{LiveText, Writing};
use everturn_contracts::overview::Overview;
use everturn_processor::{Failure, Keeper, Keeps, Timestamp};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Facet;
use crate::{
    Address,
    api::{self, Api, UPDATE},
    mrkdwn,
};

const SET_STATUS: &str = "assistant.threads.setStatus";
const STATUS_RENEWAL: Duration = Duration::from_secs(60);
/// A reply that is written faster than this is simply posted.
const DRAFT_AFTER: Duration = Duration::from_millis(1500);
/// For all of a connection's drafts together. It leaves room in Slack's 50 edits a minute for the last ones.
const EDIT_GAP: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub(super) struct Job {
    pub connection: String,
    pub address: Address,
    pub paint: Paint,
}

#[derive(PartialEq)]
pub(super) enum Paint {
    Eyes { ts: String },
    Title,
    Working { until: Timestamp },
    Idle,
    Draft { turn: u64 },
    Grow { turn: u64, ts: String },
}

impl Keeps<Job> for Facet {
    async fn keep(
        &self,
        keeper: &Keeper<Self>,
        Job { connection, address, paint }: &Job,
    ) -> Result<(), Failure> {
        let Ok(api) = self.slack.open(keeper.journal(), keeper.stream().id().project(), connection).await
        else {
            return Ok(());
        };
        let Address { channel, thread_ts } = address;
        let about_thread =
            |field: &str, text: &str| json!({"channel_id": channel, "thread_ts": thread_ts, field: text});
        let status = |text| {
            self.brushes.of(channel, thread_ts).stroke(api.clone(), SET_STATUS, about_thread("status", text))
        };
        match paint {
            Paint::Eyes { ts } => {
                api.call_aside("reactions.add", json!({"channel": channel, "timestamp": ts, "name": "eyes"}))
            }
            Paint::Title => {
                let overview = keeper.stream().view::<Overview>("overview").await.ok();
                if let Some(title) = overview.as_ref().and_then(|overview| overview.state.title.as_ref()) {
                    api.call_aside("assistant.threads.setTitle", about_thread("title", title));
                }
            }
            Paint::Working { until } => {
                while api.host.now() < *until && status("is thinking…").await {
                    sleep(STATUS_RENEWAL).await;
                }
            }
            Paint::Idle => drop(status("").await),
            Paint::Draft { turn } => return draft(keeper, *turn).await,
            Paint::Grow { turn, ts } => {
                self.grow(&api, &LiveText::follow(keeper.stream(), *turn), channel, ts).await
            }
        }
        Ok(())
    }
}

async fn draft(keeper: &Keeper<Facet>, turn: u64) -> Result<(), Failure> {
    let live = LiveText::follow(keeper.stream(), turn);
    loop {
        live.changed().await;
        sleep(DRAFT_AFTER).await;
        let mut text = live.text();
        text.truncate(text.floor_char_boundary(limits::EXCERPT_BYTES));
        if !text.trim().is_empty() {
            return keeper.record(turn, Writing { turn, text }).await;
        }
    }
}

impl Facet {
    async fn grow(&self, api: &Api, live: &LiveText, channel: &str, ts: &str) {
        let mut shown = None;
        loop {
            live.changed().await;
            sleep(EDIT_GAP).await;
            while let Err(wait) = api.take_turn("drafts", EDIT_GAP) {
                sleep(wait).await;
            }
            let edit = edit(channel, ts, &live.text());
            if shown.replace(edit.clone()).is_none_or(|shown| shown != edit)
                && !self.brushes.of(channel, ts).stroke(api.clone(), UPDATE, edit).await
            {
                return;
            }
        }
    }
}

/// The arguments that make a draft show this text.
pub(super) fn edit(channel: &str, ts: &str, markdown: &str) -> Value {
    let mut edit = api::message(channel, mrkdwn::beginning(markdown, true).as_deref().unwrap_or("…"));
    edit["ts"] = ts.into();
    edit
}
