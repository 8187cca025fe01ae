//! This module makes one attempt to post one message.

use std::time::Duration;

use everturn_channel::{NextPost, Outgoing, Post, Posted, best_effort, read_approval, read_link};
use everturn_sdk::{Attempt, Failure, Finding, Performs, Recovery, Terms};
use everturn_slack_contract::{KIND, is_id};
use futures::FutureExt;
use serde_json::{Value, json};

use super::{Responder, approvals, indicators};
use crate::{
    Address,
    api::{self, Api, POST, UPDATE},
    mrkdwn::{self, MESSAGE_UNITS},
};

const DELETE: &str = "chat.delete";
/// Slack accepts about one message a second in a channel.
const PART_GAP: Duration = Duration::from_secs(1);
/// A reply waits this long for an edit of its draft that is still in flight.
const EDIT_WAIT: Duration = Duration::from_secs(1);
/// After this many attempts, a reply is posted as a new message instead of replacing its draft.
const EDIT_ATTEMPTS: u32 = 3;

struct Posting<'a> {
    attempt: &'a Attempt<Responder, Post>,
    api: Api,
    address: Address,
    next: NextPost<'a>,
}

impl Performs<Post> for Responder {
    fn terms(&self, post: &Post) -> Terms {
        post.terms(Recovery::ReadBack)
    }

    async fn perform(&self, attempt: &Attempt<Self, Post>) -> Result<Posted, Failure> {
        let posting = self.posting(attempt).await?;
        let (Posting { api, address: Address { channel, .. }, next, .. }, mut has_more) = (&posting, false);
        let reference = match (next.outgoing, next.replaces) {
            (Outgoing::Text(markdown), draft) => {
                let parts = mrkdwn::split(markdown, MESSAGE_UNITS);
                has_more = next.part + 1 < parts.len();
                match parts.get(next.part) {
                    Some(text) => self.reply(&posting, api::message(channel, text), draft).await?,
                    None => None,
                }
            }
            (Outgoing::Draft(markdown), Some(ts)) => {
                let edit = self.edit_locks.of(channel, ts).edit(
                    api.clone(),
                    UPDATE,
                    indicators::edit(channel, ts, markdown),
                );
                api.host.spawn(edit.map(drop)).detach();
                None
            }
            (Outgoing::Draft(markdown), None) => {
                let text = mrkdwn::beginning(markdown, true);
                match posting.post(api::message(channel, text.as_deref().unwrap_or("…"))).await {
                    // The reply must not wait behind its own draft.
                    Err(Failure::Transient { .. }) => None,
                    posted => posted?,
                }
            }
            (Outgoing::Link(id), _) => {
                let link = read_link(attempt.store(), attempt.stream().project(), KIND, id).await?;
                if let Some(link) = link.filter(|link| is_id(&link.recipient)) {
                    // A message to a user's id goes to their direct messages with the app.
                    let text = mrkdwn::split(&link.markdown, MESSAGE_UNITS).concat();
                    api.call_for(attempt, POST, api::message(&link.recipient, &text)).await?;
                }
                None
            }
            (Outgoing::Question(_) | Outgoing::Files { .. }, _) => {
                let parts = mrkdwn::split(&next.outgoing.as_markdown().unwrap_or_default(), MESSAGE_UNITS);
                has_more = next.part + 1 < parts.len();
                match parts.get(next.part) {
                    Some(text) => posting.post(api::message(channel, text)).await?,
                    None => None,
                }
            }
            (Outgoing::QuestionClosed { .. } | Outgoing::Progress(_), _) => None,
            (Outgoing::Retract, ts) => {
                posting.best_effort(DELETE, json!({"channel": channel, "ts": ts})).await;
                None
            }
            (Outgoing::Ask(id) | Outgoing::Close(id), question) => {
                let call = read_approval(attempt.store(), attempt.stream().project(), id).await?;
                let is_open = matches!(next.outgoing, Outgoing::Ask(_));
                let mut message = approvals::message(channel, id, call.as_ref(), is_open, &api.settings);
                match question {
                    Some(ts) if !is_open => {
                        message["ts"] = ts.into();
                        posting.best_effort(UPDATE, message).await;
                        None
                    }
                    Some(ts) => posting.update(ts, message).await?,
                    None => posting.post(message).await?,
                }
            }
        };
        Ok(Posted { reference, has_more })
    }

    async fn read_back(&self, attempt: &Attempt<Self, Post>) -> Result<Finding<Posted>, Failure> {
        let Posting { api, address, next, .. } = self.posting(attempt).await?;
        let has_more = match (next.outgoing, next.replaces) {
            (Outgoing::Text(markdown), _) => next.part + 1 < mrkdwn::split(markdown, MESSAGE_UNITS).len(),
            (_, Some(_)) => return Ok(Finding::SafeToRepeat),
            (_, None) => false,
        };
        let Some(ts) = api.find(attempt, &address.channel, Some(&address.thread_ts)).await? else {
            return Ok(Finding::SafeToRepeat);
        };
        if let Some(draft) = next.replaces.filter(|draft| *draft != ts) {
            api.call_in_background(DELETE, json!({"channel": address.channel, "ts": draft}));
        }
        Ok(Finding::Done(Posted { reference: Some(ts), has_more }))
    }
}

impl Responder {
    async fn posting<'a>(&self, attempt: &'a Attempt<Self, Post>) -> Result<Posting<'a>, Failure> {
        let (connection, address) = attempt.state.thread.address()?;
        let next = attempt
            .state
            .next()
            .ok_or_else(|| Failure::permanent("nothing_to_post", "the outbox is empty"))?;
        let api = self.slack.open(attempt.store(), attempt.stream().project(), connection).await?;
        Ok(Posting { attempt, api, address, next })
    }

    /// Posts a reply. It replaces its draft, unless an edit of the draft is still in flight or Slack refuses.
    async fn reply(
        &self,
        posting: &Posting<'_>,
        message: Value,
        draft: Option<&str>,
    ) -> Result<Option<String>, Failure> {
        let Posting { attempt, api, address: Address { channel, .. }, next } = posting;
        if next.part > 0 {
            tokio::time::sleep(PART_GAP).await;
        }
        let Some(ts) = draft else { return posting.post(message).await };
        if attempt.number <= EDIT_ATTEMPTS && self.edit_locks.of(channel, ts).is_free_within(EDIT_WAIT).await
        {
            match posting.update(ts, message.clone()).await {
                Err(Failure::Permanent(_) | Failure::Transient { .. }) => {}
                updated => return updated,
            }
        }
        let posted = posting.post(message).await?;
        api.call_in_background(DELETE, json!({"channel": channel, "ts": ts}));
        Ok(posted)
    }
}

impl Posting<'_> {
    async fn best_effort(&self, method: &'static str, arguments: Value) {
        let api = self.api.clone();
        best_effort(self.attempt, async move { api.call(method, arguments).await }).await;
    }

    async fn post(&self, mut message: Value) -> Result<Option<String>, Failure> {
        (message["thread_ts"], message["metadata"]) =
            (self.address.thread_ts.as_str().into(), api::metadata(self.attempt));
        Ok(self.api.call_for(self.attempt, POST, message).await?["ts"].as_str().map(str::to_owned))
    }

    async fn update(&self, ts: &str, mut message: Value) -> Result<Option<String>, Failure> {
        (message["ts"], message["metadata"]) = (ts.into(), api::metadata(self.attempt));
        self.api.call_for(self.attempt, UPDATE, message).await.map(|_| Some(ts.to_owned()))
    }
}
