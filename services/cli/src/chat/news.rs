//! What happens in the conversation beside the replies to the person's own messages: a person's replies, handoffs, and
//! the progress and the results of background calls.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use everturn_contracts::{calls::Call, turns::Turn};
use everturn_conversation::transcript::{Item, Role, State};
use everturn_http::sse::Event;
use futures::{StreamExt, stream::BoxStream};
use reqwest::Method;
use serde_json::Value;

use crate::{
    client::{Client, is_missing},
    terminal, transcript,
};

/// A tenant's token cannot follow a conversation before its first message, so it asks again after this long.
const ASK_AGAIN: Duration = Duration::from_millis(250);
/// How long the news of a turn may lag behind the turn's own stream.
const MOST_LAG: Duration = Duration::from_secs(2);

pub enum Remark {
    /// Something that was said, which goes to standard output.
    Said(String),
    Note(String),
}

impl Remark {
    pub fn print(&self) -> Result<()> {
        match self {
            Self::Said(text) => return terminal::line(text),
            Self::Note(text) => eprintln!("[{}]", terminal::one_line(text)),
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct News {
    events: Option<BoxStream<'static, Event>>,
    /// The turns whose text is printed from their own streams.
    followed: HashSet<String>,
    /// The turn that was last seen to end, of those.
    ended: Option<String>,
    agent: Option<String>,
    /// The agent that the person has asked for, which is no news.
    chosen_agent: Option<String>,
}

impl News {
    /// Begins to follow a conversation from now on. `open` has the turns that are under way.
    pub async fn watch(
        client: &Client,
        path: &str,
        chosen_agent: Option<String>,
        open: HashSet<String>,
    ) -> Self {
        let latest = client.request(Method::GET, &format!("{path}/messages?latest=true&limit=1"));
        let page = client.json::<Value>(latest).await.unwrap_or_default();
        let (client, path) = (
            client.clone(),
            format!("{path}/messages/stream?after={}", page["position"].as_str().unwrap_or("0")),
        );
        // After any other error the chat goes on without news, since its own requests report what is wrong.
        let events = async_stream::stream! {
            loop {
                let mut events = client.events(path.clone());
                loop {
                    match events.next().await {
                        Some(Ok(event)) => yield event,
                        Some(Err(error)) if is_missing(&error) => break,
                        _ => return,
                    }
                }
                tokio::time::sleep(ASK_AGAIN).await;
            }
        };
        Self { events: Some(events.fuse().boxed()), followed: open, chosen_agent, ..Self::default() }
    }

    /// Leaves a turn's text out from now on.
    pub fn leave_out(&mut self, turn: &str) {
        self.followed.insert(turn.to_owned());
    }

    /// Waits for something to tell. The future can be dropped without losing any.
    pub async fn next(&mut self) -> Option<Remark> {
        loop {
            let event = self.events.as_mut()?.next().await?;
            if let Some(remark) = self.remark_on(&event) {
                return Some(remark);
            }
        }
    }

    /// Prints news for as long as there is any. At a prompt, each remark gets a line of its own and a new prompt.
    pub async fn print_all(&mut self, is_at_prompt: bool) -> Result<()> {
        let (before, after) = if is_at_prompt { ("\n", "> ") } else { ("", "") };
        while let Some(remark) = self.next().await {
            eprint!("{before}");
            remark.print()?;
            eprint!("{after}");
        }
        Ok(())
    }

    /// Prints the news up to the end of a turn, so that none is lost if the command ends there.
    pub async fn print_until_end_of(&mut self, turn: &str) -> Result<()> {
        let printing = async {
            while self.ended.as_deref() != Some(turn)
                && let Some(events) = &mut self.events
                && let Some(event) = events.next().await
            {
                self.remark_on(&event).map_or(Ok(()), |remark| remark.print())?;
            }
            Ok(())
        };
        tokio::time::timeout(MOST_LAG, printing).await.unwrap_or(Ok(()))
    }

    fn remark_on(&mut self, event: &Event) -> Option<Remark> {
        match event.event.as_str() {
            "message" => self.remark_on_message(&serde_json::from_str(&event.data).ok()?),
            "call" => progress_of(&serde_json::from_str(&event.data).ok()?),
            "turn" => {
                let turn: Turn = serde_json::from_str(&event.data).ok()?;
                if !turn.status.is_open() && self.followed.contains(&turn.id) {
                    self.ended = Some(turn.id);
                }
                None
            }
            "conversation" => {
                let agent = serde_json::from_str::<State>(&event.data).ok()?.agent?;
                let is_new = self.agent.replace(agent.clone()).is_some_and(|before| before != agent);
                (is_new && self.chosen_agent.as_ref() != Some(&agent))
                    .then(|| Remark::Note(format!("handed to {agent}")))
            }
            _ => None,
        }
    }

    fn remark_on_message(&self, item: &Item) -> Option<Remark> {
        let is_followed = item.turn.as_ref().is_some_and(|turn| self.followed.contains(turn));
        match &item.person {
            _ if item.role == Role::User || item.is_open || item.is_empty() => None,
            Some(person) if is_followed => Some(Remark::Note(format!(
                "{} answered in the agent's place",
                person.name.as_deref().unwrap_or("a person")
            ))),
            None if is_followed && item.call.is_none() => None,
            _ => Some(Remark::Said(transcript::entry(item))),
        }
    }
}

fn progress_of(call: &Call) -> Option<Remark> {
    let progress = call.progress.as_ref().filter(|_| call.ended_at.is_none())?;
    let percent = progress.fraction.map(|fraction| format!("{:.0}%", 100.0 * fraction));
    let words = Vec::from_iter(percent.into_iter().chain(progress.message.clone()));
    Some(Remark::Note(format!("{}: {}", call.tool, words.join(" "))))
}
