//! `everturn chat`

mod attend;
mod input;
mod news;
mod screen;

use std::{io::IsTerminal, sync::Arc};

use anyhow::{Context, Result, bail};
use everturn_base::{Host, check_id};
use everturn_contracts::{
    calls::{CallStatus, Progress},
    conversation::{Message, Principal},
    question::ASK_USER,
    turns::{Status, Turn, Wait},
};
use futures::TryStreamExt;
use reqwest::Method;
use serde::Deserialize;
use tokio::sync::{Mutex, Notify};

use self::{attend::attend, input::Input, news::News, screen::Screen};
use crate::{
    client::{Client, Connection, Page, Problem, segment},
    conversations::Trusted,
    terminal, transcript,
};

#[derive(clap::Args)]
pub struct Chat {
    /// Print the reply to this and end. Without it, each line of input is a message
    message: Option<String>,
    /// The conversation to go on with
    #[arg(long, short, default_value = "chat")]
    conversation: String,
    /// Start a new conversation, and print its id
    #[arg(long, conflicts_with = "conversation")]
    new: bool,
    /// The agent that answers from now on
    #[arg(long, short)]
    agent: Option<String>,
    /// The user who speaks. The first one becomes the conversation's principal
    #[arg(long)]
    user: Option<String>,
    /// That user's tenant, if they have one
    #[arg(long, requires = "user")]
    tenant: Option<String>,
    #[command(flatten)]
    trusted: Trusted,
    #[command(flatten)]
    connection: Connection,
}

struct Talk {
    client: Client,
    host: Host,
    path: String,
    agent: Option<String>,
    principal: Option<Principal>,
    json: bool,
    news: Arc<Mutex<News>>,
}

impl Chat {
    pub async fn run(self, json: bool) -> Result<()> {
        let host = Host::system();
        let id =
            if self.new { format!("chat-{}", hex::encode(host.random::<4>())) } else { self.conversation };
        check_id("--conversation", &id)?;
        let talk = Talk {
            client: self.connection.client()?,
            host,
            path: format!("conversations/{}", segment(&id)?),
            agent: self.agent,
            principal: self.user.map(|user| Principal { user, tenant: self.tenant }),
            json,
            news: Arc::default(),
        };
        if self.trusted.is_given() {
            // A tenant's token binds a new conversation to its own stand-in, unless it names the user.
            let mut description = serde_json::to_value(&self.trusted)?;
            if let Some(principal) = &talk.principal {
                description["principal"] = serde_json::to_value(principal)?;
            }
            talk.client.send(talk.client.request(Method::PUT, &talk.path).json(&description)).await?;
        }
        // These requests also fail at once if no gateway is listening, whereas sending a message would be retried.
        let mut under_way = Vec::new();
        for status in ["running", "waiting"] {
            let request =
                talk.client.request(Method::GET, &format!("{}/turns?status={status}&limit=1", talk.path));
            match talk.client.json::<Page<Turn>>(request).await {
                // A tenant's token is told nothing of a conversation until that belongs to its tenant.
                Err(error)
                    if error
                        .downcast_ref::<Problem>()
                        .is_some_and(|it| it.code == "conversation_not_found") => {}
                listed => under_way.extend(listed?.items),
            }
        }
        if !json {
            let turns = under_way.iter().map(|turn| turn.id.clone()).collect();
            *talk.news.lock().await = News::watch(&talk.client, &talk.path, talk.agent.clone(), turns).await;
        }
        let input = &mut Input::new()?;
        let is_interactive = self.message.is_none() && std::io::stdin().is_terminal();
        if is_interactive {
            eprintln!("Conversation {id}. Ctrl-C stops a reply, and Ctrl-D leaves.");
        } else if self.new {
            eprintln!("Conversation {id}");
        }
        if let Some(message) = self.message {
            let holds_it_up = |wait: &Wait| wait.needs_person() && !matches!(wait, Wait::Question(_));
            if under_way.iter().flat_map(|turn| &turn.waiting_for).any(holds_it_up) {
                eprintln!("[an earlier turn waits for a person; see `everturn approvals`]");
            }
            return verdict(&talk.say(message, input).await?);
        }
        if let Some(turn) = under_way.first() {
            warn(verdict(&talk.follow(&turn.id, input).await?));
        }

        while let Some(line) = talk.next_line(input, is_interactive).await? {
            if !line.trim().is_empty() {
                let answered = talk.say(line, input).await.and_then(|turn| verdict(&turn));
                if is_interactive { warn(answered) } else { answered? }
            }
        }
        Ok(())
    }
}

fn verdict(turn: &Turn) -> Result<()> {
    match (&turn.error, turn.status) {
        (Some(error), _) => bail!("turn {} failed: {} ({})", turn.id, error.message, error.code),
        (None, Status::Cancelled) => bail!("turn {} was cancelled", turn.id),
        _ => Ok(()),
    }
}

fn warn(result: Result<()>) {
    if let Err(error) = result {
        eprintln!("[{}]", terminal::harmless(&format!("{error:#}")));
    }
}

impl Talk {
    /// Waits for the next message, and meanwhile prints what happens in the conversation.
    async fn next_line(&self, input: &mut Input, is_interactive: bool) -> Result<Option<String>> {
        // The line editor blocks this task, so the printing needs another.
        let news = self.news.clone();
        let printing =
            self.host.spawn(async move { warn(news.lock().await.print_all(is_interactive).await) });
        let line = input.message().await;
        drop(printing);
        line
    }

    async fn say(&self, text: String, input: &mut Input) -> Result<Turn> {
        let (message, key) = (
            Message { agent: self.agent.clone(), principal: self.principal.clone(), ..Message::new(text) },
            hex::encode(self.host.random::<16>()),
        );
        let request = || {
            self.client
                .request(Method::POST, &format!("{}/messages", self.path))
                .header("Idempotency-Key", &key)
                .json(&message)
        };
        let turn: Turn = tokio::select! {
            response = self.client.persist(request) => response?.json().await?,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        };
        self.follow(&turn.id, input).await
    }

    /// Prints a turn until it ends or asks a question.
    async fn follow(&self, turn: &str, input: &mut Input) -> Result<Turn> {
        let (path, waits) = (format!("{}/turns/{}", self.path, segment(turn)?), Notify::new());
        let (news, screen) = (&mut *self.news.lock().await, &mut Screen::default());
        news.leave_out(turn);
        let cancelling = async {
            tokio::signal::ctrl_c().await?;
            tokio::select! {
                cancelled = self.client.send(self.client.request(Method::POST, &format!("{path}/cancel"))) => cancelled?,
                _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            };
            tokio::signal::ctrl_c().await?;
            bail!("interrupted")
        };
        let turn = tokio::select! {
            turn = self.print_reply(format!("{path}/stream"), screen, news, &waits) => turn,
            stopped = cancelling => stopped,
            asking = attend(&self.client, &path, input, &waits) => asking,
        }?;
        screen.end_line()?;
        match turn.question() {
            _ if self.json => terminal::json(&turn)?,
            Some(question) => terminal::line(transcript::question_text(question))?,
            None => news.print_until_end_of(&turn.id).await?,
        }
        Ok(turn)
    }

    async fn print_reply(
        &self,
        path: String,
        screen: &mut Screen,
        news: &mut News,
        waits: &Notify,
    ) -> Result<Turn> {
        #[derive(Deserialize)]
        struct Data {
            #[serde(alias = "delta")]
            text: String,
        }
        #[derive(Deserialize)]
        struct Call {
            tool: String,
            status: CallStatus,
            progress: Option<Progress>,
        }
        let mut events = self.client.events(path);
        loop {
            let event = tokio::select! {
                event = events.try_next() => event?.context("the reply's stream ended early")?,
                Some(remark) = news.next() => {
                    screen.end_line()?;
                    remark.print()?;
                    continue;
                }
            };
            match event.event.as_str() {
                "text" | "reset" if !self.json => {
                    if event.event == "reset" {
                        screen.text.clear();
                    }
                    screen.text.push_str(&serde_json::from_str::<Data>(&event.data)?.text);
                    screen.show(false)?;
                }
                "tool" => {
                    let Call { tool, status, progress } = serde_json::from_str(&event.data)?;
                    screen.end_line()?;
                    match status {
                        CallStatus::Waiting => waits.notify_one(),
                        // The question speaks for itself, and progress comes with the conversation's news.
                        CallStatus::Running | CallStatus::Succeeded if tool == ASK_USER => {}
                        CallStatus::Running if progress.is_some() => {}
                        _ => eprintln!(
                            "[{}: {}]",
                            terminal::one_line(&tool),
                            crate::listing::cell(&serde_json::to_value(status)?)
                        ),
                    }
                }
                "done" => {
                    let turn: Turn = serde_json::from_str(&event.data)?;
                    if !self.json {
                        screen.show(true)?
                    }
                    for warning in &turn.warnings {
                        eprintln!("[warning: {}]", terminal::one_line(&warning.message));
                    }
                    return Ok(turn);
                }
                _ => {}
            }
        }
    }
}
