//! A person mentions the bot in Slack, and waits for the end of its reply.

use anyhow::{Context, Result, ensure};
use everturn_fakes::slack::BOT_USER;
use reqwest::{Method, RequestBuilder};
use tokio::time::{Instant, sleep};

use super::{Client, sendings};
use crate::campaign::gateways::{PATIENCE, RETRY_PAUSE};
use crate::campaign::vendors::LAST_WORD;

/// Each client uses this many channels, because Slack allows only one post a second in each.
const CHANNELS: u32 = 8;

impl Client {
    pub(super) async fn mention(&mut self, step: u32) -> Result<()> {
        let channel = format!("C{}X{}", self.id, step % CHANNELS);
        let event =
            self.slack.say(&channel, None, "UANN", &format!("<@{BOT_USER}> mention {}-{step}", self.id));
        let (thread, body) = (event["event"]["ts"].as_str().context("no ts")?.to_owned(), event.to_string());
        let signed = |request: RequestBuilder| {
            let headers = self.slack.sign(body.as_bytes(), 0).into_iter();
            headers.fold(request, |request, (name, value)| request.header(name, value)).body(body.clone())
        };
        for _ in 0..sendings(step) {
            self.gateways.call::<()>(Method::POST, "/hooks/default/work", signed).await?;
        }
        self.told.mentions.push((channel.clone(), thread.clone()));
        let deadline = Instant::now() + PATIENCE;
        while !self
            .slack
            .posts()
            .iter()
            .any(|post| post.thread_ts.as_ref() == Some(&thread) && post.text.ends_with(LAST_WORD))
        {
            ensure!(Instant::now() < deadline, "the thread {thread} in {channel} gets no reply");
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}
