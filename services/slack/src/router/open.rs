//! This module opens a thread on behalf of the API or a schedule.

use everturn_channel::{Conversation, read_opening};
use everturn_contracts::hook::{OpenThread, Routed};
use everturn_contracts::limits;
use everturn_sdk::{Attempt, Failure, Finding, Performs, Recovery, Terms};

use super::Router;
use crate::{
    Address,
    api::{self, Api, POST},
    mrkdwn,
};

type Opening = Attempt<Router, OpenThread>;

impl Performs<OpenThread> for Router {
    fn terms(&self, _: &OpenThread) -> Terms {
        Terms { expires_in: limits::REPLY_LIFE, recovery: Recovery::ReadBack, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Opening) -> Result<Routed, Failure> {
        let (api, channel) = self.open(attempt).await?;
        let words = read_opening(attempt).await.map_err(Failure::before_effect)?;
        let head = mrkdwn::beginning(words.title.as_ref().unwrap_or(&words.text), false);
        let mut head = api::message(channel, head.as_deref().unwrap_or("…"));
        head["metadata"] = api::metadata(attempt);
        let posted = api.call_for(attempt, POST, head).await?;
        let ts =
            posted["ts"].as_str().ok_or_else(|| Failure::unknown("slack_refused", "Slack gave no `ts`"))?;
        // A post to a person goes to their direct messages, which have an id of their own.
        begin(attempt, &api, posted["channel"].as_str().unwrap_or(channel), ts).await
    }

    async fn read_back(&self, attempt: &Opening) -> Result<Finding<Routed>, Failure> {
        let (api, channel) = self.open(attempt).await?;
        match api.find(attempt, channel, None, |_| false).await? {
            Some(ts) => begin(attempt, &api, channel, &ts).await.map(Finding::Done),
            None => Ok(Finding::SafeToRepeat),
        }
    }
}

/// Starts the conversation. The thread is already in Slack, so no failure may say that nothing has happened.
async fn begin(attempt: &Opening, api: &Api, channel: &str, ts: &str) -> Result<Routed, Failure> {
    let address = Address { channel: channel.to_owned(), thread_ts: ts.to_owned() };
    let opening = async {
        let conversation = Conversation::of(attempt, &api.connected, &address.thread())?;
        conversation.open(&address, ts.to_owned(), read_opening(attempt).await?).await
    };
    opening.await.map_err(Failure::after_effect)
}
