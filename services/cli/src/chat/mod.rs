//! `everturn chat`

mod attend;
mod input;
mod screen;

use std::io::IsTerminal;

use anyhow::{Result, bail};
use everturn_base::{Host, check_id};
use everturn_contracts::{
    calls::CallStatus,
    conversation::{Message, Principal},
    turns::{Status, Turn, Wait},
};
use futures::TryStreamExt;
use reqwest::Method;
use serde::Deserialize;
use tokio::sync::Notify;

use self::{attend::attend, input::Input, screen::Screen};
use crate::{
    client::{Client, Connection, Page, Problem, segment},
    conversations::Trusted,
    terminal,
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
        let input = &mut Input::new()?;
        let is_interactive = self.message.is_none() && std::io::stdin().is_terminal();
        if is_interactive {
            eprintln!("Conversation {id}. Ctrl-C stops a reply, and Ctrl-D leaves.");
        } else if self.new {
            eprintln!("Conversation {id}");
        }
        if let Some(message) = self.message {
            if under_way.iter().flat_map(|turn| &turn.waiting_for).any(Wait::needs_person) {
                eprintln!("[an earlier turn waits for a person; see `everturn approvals`]");
            }
            return verdict(&talk.say(message, input).await?);
        }
        if let Some(turn) = under_way.first() {
            warn(verdict(&talk.follow(&turn.id, input).await?));
        }

        while let Some(line) = input.message().await? {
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

    async fn follow(&self, turn: &str, input: &mut Input) -> Result<Turn> {
        let (path, news) = (format!("{}/turns/{}", self.path, segment(turn)?), Notify::new());
        let cancelling = async {
            tokio::signal::ctrl_c().await?;
            tokio::select! {
                cancelled = self.client.send(self.client.request(Method::POST, &format!("{path}/cancel"))) => cancelled?,
                _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            };
            tokio::signal::ctrl_c().await?;
            bail!("interrupted")
        };
        tokio::select! {
            turn = self.print_reply(format!("{path}/stream"), &news) => turn,
            stopped = cancelling => stopped,
            failed = attend(&self.client, &path, input, &news) => failed,
        }
    }

    async fn print_reply(&self, path: String, news: &Notify) -> Result<Turn> {
        #[derive(Deserialize)]
        struct Data {
            #[serde(alias = "delta")]
            text: String,
        }
        #[derive(Deserialize)]
        struct Call {
            tool: String,
            status: CallStatus,
        }
        let (mut events, mut screen) = (self.client.events(path), Screen::default());
        while let Some(event) = events.try_next().await? {
            match event.event.as_str() {
                "text" | "reset" if !self.json => {
                    if event.event == "reset" {
                        screen.text.clear();
                    }
                    screen.text.push_str(&serde_json::from_str::<Data>(&event.data)?.text);
                    screen.show(false)?;
                }
                "tool" => {
                    let Call { tool, status } = serde_json::from_str(&event.data)?;
                    screen.end_line()?;
                    match status {
                        CallStatus::Waiting => news.notify_one(),
                        _ => eprintln!(
                            "[{}: {}]",
                            terminal::one_line(&tool),
                            crate::listing::cell(&serde_json::to_value(status)?)
                        ),
                    }
                }
                "done" => {
                    let turn: Turn = serde_json::from_str(&event.data)?;
                    if self.json {
                        terminal::json(&turn)?
                    } else {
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
        bail!("the reply's stream ended early")
    }
}
