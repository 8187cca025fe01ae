//! This module makes one attempt to post one message.

use std::time::Duration;

use everturn_channel::{
    NextPost, Outgoing, Post, Posted, best_effort, read_approval, read_link, unsent_note,
};
use everturn_contracts::conversation::File;
use everturn_descriptor::hooks::Health;
use everturn_sdk::{Attempt, Failure, Fault, Finding, Performs, Recovery, Terms};
use everturn_slack_contract::{KIND, is_id};
use futures::FutureExt;
use serde_json::{Value, json};

use super::{Responder, approvals, indicators, questions, upload};
use crate::{
    Address,
    api::{self, Api, POST, UPDATE},
    mrkdwn::{self, EDIT_BYTES, MESSAGE_UNITS},
    status,
};

const DELETE: &str = "chat.delete";
/// Slack accepts about one message a second in a channel.
const PART_GAP: Duration = Duration::from_secs(1);
/// A reply waits this long for an edit of its draft that is still in flight.
const EDIT_WAIT: Duration = Duration::from_secs(1);
/// After this many attempts, a reply is posted as a new message instead of replacing its draft.
const EDIT_ATTEMPTS: u32 = 3;
/// After this many attempts, a note takes the place of a file, so that later messages do not wait for it.
const FILE_ATTEMPTS: u32 = 5;
/// The connection's status has this name for the sending of files, which needs a scope of its own.
const SENDING_FILES: &str = "sending_files";

/// A text, a question or a set of files is sent in parts, with one post for each.
enum Part<'a> {
    Message(Value),
    File(&'a File),
}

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
        let Posting { api, address: Address { channel, .. }, next, .. } = &posting;
        let (part, has_more) = posting.part();
        let reference = match (next.outgoing, next.replaces) {
            (Outgoing::Text(_) | Outgoing::Question(_) | Outgoing::Files { .. }, draft) => match part {
                Some(Part::Message(message)) => self.reply(&posting, message, draft).await?,
                Some(Part::File(file)) => posting.share(file).await?,
                None => None,
            },
            (Outgoing::Draft(markdown), Some(ts)) => {
                let edit = self.edit_locks.of(channel, ts).edit(
                    api.clone(),
                    UPDATE,
                    indicators::edit(channel, ts, markdown),
                );
                api.host.spawn(edit.map(drop)).detach();
                None
            }
            (Outgoing::Progress(markdown), Some(ts)) => {
                let mut edit = posting.beginning(markdown);
                edit["ts"] = ts.into();
                best_effort(attempt, self.edit_locks.of(channel, ts).edit(api.clone(), UPDATE, edit)).await;
                None
            }
            (Outgoing::Draft(markdown) | Outgoing::Progress(markdown), None) => {
                match posting.post(posting.beginning(markdown)).await {
                    // A reply must not wait behind a message that is only provisional.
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
            (Outgoing::QuestionClosed { question, chosen }, ts) => {
                let edit = questions::closed(channel, ts.unwrap_or_default(), question, chosen.as_deref());
                posting.best_effort(UPDATE, edit).await;
                None
            }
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
        let posting = self.posting(attempt).await?;
        let (Posting { api, address, next, .. }, (part, has_more)) = (&posting, posting.part());
        if part.is_none() && next.replaces.is_some() {
            return Ok(Finding::SafeToRepeat);
        }
        let is_share = |message: &Value| matches!(&part, Some(Part::File(file)) if upload::is_shared_by(message, file, attempt.requested_at));
        let Some(ts) = api.find(attempt, &address.channel, Some(&address.thread_ts), is_share).await? else {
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

    /// Posts a reply. It replaces its draft, unless it is too long for an edit, an edit of the draft is still in
    /// flight, or Slack refuses.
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
        let fits = message["text"].as_str().is_some_and(|text| text.len() <= EDIT_BYTES);
        if fits
            && attempt.number <= EDIT_ATTEMPTS
            && self.edit_locks.of(channel, ts).is_free_within(EDIT_WAIT).await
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

impl<'a> Posting<'a> {
    /// Returns the part to send, if the post is of a kind that has parts, and whether another follows it.
    fn part(&self) -> (Option<Part<'a>>, bool) {
        let channel = &self.address.channel;
        let texts = |markdown: &str| {
            let texts = mrkdwn::split(markdown, MESSAGE_UNITS).into_iter();
            texts.map(|text| Part::Message(api::message(channel, &text)))
        };
        let parts: Vec<_> = match self.next.outgoing {
            Outgoing::Text(markdown) => texts(markdown).collect(),
            Outgoing::Files { text, files } => texts(text).chain(files.iter().map(Part::File)).collect(),
            Outgoing::Question(question) => {
                questions::messages(channel, question).into_iter().map(Part::Message).collect()
            }
            _ => Vec::new(),
        };
        let mut rest = parts.into_iter().skip(self.next.part);
        (rest.next(), rest.next().is_some())
    }

    /// Returns one message with as much of a text as an edit can hold.
    fn beginning(&self, markdown: &str) -> Value {
        let is_unfinished = matches!(self.next.outgoing, Outgoing::Draft(_));
        api::message(
            &self.address.channel,
            mrkdwn::beginning(markdown, is_unfinished).as_deref().unwrap_or("…"),
        )
    }

    /// Shares a file, or says in the thread that it could not be sent.
    async fn share(&self, file: &File) -> Result<Option<String>, Failure> {
        match upload::share(self.attempt, &self.api, &self.address, file).await {
            Ok(()) => {
                status::report(&self.api, SENDING_FILES, Health::Working).await;
                return Ok(None);
            }
            Err(Failure::Permanent(fault)) if fault.code == "missing_scope" => {
                let fault = Fault::new(&fault.code, "the app needs the scope `files:write` to send files");
                status::report(&self.api, SENDING_FILES, Health::Warning(&fault)).await;
            }
            Err(Failure::Permanent(_)) => {}
            Err(_) if self.attempt.number >= FILE_ATTEMPTS => {}
            Err(failure) => return Err(failure),
        }
        self.post(self.beginning(&unsent_note(file))).await
    }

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
