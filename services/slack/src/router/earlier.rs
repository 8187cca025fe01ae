//! This module reads the messages above the one that first brings the agent into a thread.

use std::collections::VecDeque;

use everturn_sdk::{Failure, Timestamp};
use everturn_slack_contract::Message;
use serde::Deserialize;

use super::{Routing, is_worth_waiting_for};
use crate::api::{self, Api, Identity};

/// The agent reads this many earlier messages: the first, which usually says what the thread is about, and the last.
const EARLIER_MESSAGES: usize = 50;
const PAGES: usize = 10;

#[derive(Default)]
pub(super) struct Earlier {
    /// These are the messages, oldest first.
    pub messages: VecDeque<Message>,
    /// This many messages were left out after the first.
    pub skipped: usize,
    /// This says why the thread could not be read to its end.
    pub problem: Option<String>,
}

/// Reads the thread above a message. Nothing from before `erased_at` is read, so that erased words stay erased.
pub(super) async fn read(
    attempt: &Routing,
    api: &Api,
    bot: &Identity,
    message: &Message,
    erased_at: Option<Timestamp>,
) -> Result<Earlier, Failure> {
    let (method, mut arguments) = api::history_call(&message.channel, Some(message.thread()));
    (arguments["latest"], arguments["limit"]) = (message.ts.as_str().into(), 200.into());
    let (mut earlier, mut read_to) = (Earlier::default(), erased_at);
    for _ in 0..PAGES {
        let page = match api.call_for(attempt, method, arguments.clone()).await {
            Ok(page) => page,
            Err(failure) if is_worth_waiting_for(attempt, &failure) => return Err(failure.before_effect()),
            Err(failure) => return Ok(Earlier { problem: Some(failure.to_string()), ..earlier }),
        };
        let listed = page["messages"].as_array().into_iter().flatten();
        for other in listed.filter_map(|other| Message::deserialize(other).ok()) {
            // Slack repeats the thread's first message on every page.
            let is_new = other.sent_at() > read_to && other.sent_at() < message.sent_at();
            // The app's own message could hold the secret link with which a person connects an account.
            if is_new && other.is_spoken() && !bot.wrote(&other) {
                read_to = other.sent_at();
                earlier.push(other);
            }
        }
        match page["response_metadata"]["next_cursor"].as_str() {
            None | Some("") => return Ok(earlier),
            Some(cursor) => arguments["cursor"] = cursor.into(),
        }
    }
    Ok(Earlier { problem: Some("it is too long".to_owned()), ..earlier })
}

impl Earlier {
    fn push(&mut self, message: Message) {
        self.messages.push_back(message);
        if self.messages.len() > EARLIER_MESSAGES {
            self.messages.remove(1);
            self.skipped += 1;
        }
    }
}
