//! `everturn chat`

use std::io::IsTerminal;

use anyhow::{Result, bail};
use everturn_base::{Host, check_id};
use everturn_contracts::{
    conversation::Message,
    turns::{Status, Turn},
};
use futures::TryStreamExt;
use reqwest::Method;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use crate::{
    client::{Client, Connection, Page, segment},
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
    #[command(flatten)]
    connection: Connection,
}

struct Talk {
    client: Client,
    host: Host,
    path: String,
    agent: Option<String>,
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
            json,
        };
        // Also shows at once that nothing is listening, where a message would be retried.
        let running =
            talk.client.request(Method::GET, &format!("{}/turns?status=running&limit=1", talk.path));
        let running: Page<Turn> = talk.client.json(running).await?;
        let is_interactive = self.message.is_none() && std::io::stdin().is_terminal();
        if is_interactive {
            eprintln!("Conversation {id}. Ctrl-C stops a reply, and Ctrl-D leaves.");
        } else if self.new {
            eprintln!("Conversation {id}");
        }
        if let Some(message) = self.message {
            return verdict(&talk.say(message).await?);
        }
        if let Some(turn) = running.items.first() {
            warn(verdict(&talk.follow(&turn.id).await?));
        }

        let mut input = Input::new(is_interactive)?;
        while let Some(line) = input.next().await? {
            if !line.trim().is_empty() {
                let answered = talk.say(line).await.and_then(|turn| verdict(&turn));
                if is_interactive { warn(answered) } else { answered? }
            }
        }
        Ok(())
    }
}

enum Input {
    /// A terminal's own line editing cuts long lines and passes arrow keys on as text.
    Editor(Box<DefaultEditor>),
    Piped(Lines<BufReader<Stdin>>),
}

impl Input {
    fn new(is_interactive: bool) -> Result<Self> {
        let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
        Ok(match is_interactive {
            true => Self::Editor(DefaultEditor::with_config(config)?.into()),
            false => Self::Piped(BufReader::new(tokio::io::stdin()).lines()),
        })
    }

    async fn next(&mut self) -> Result<Option<String>> {
        match self {
            Self::Editor(editor) => match tokio::task::block_in_place(|| editor.readline("> ")) {
                Err(ReadlineError::Eof | ReadlineError::Interrupted) => Ok(None),
                line => Ok(Some(line?)),
            },
            Self::Piped(lines) => tokio::select! {
                line = lines.next_line() => Ok(line?.map(|line| line.trim_start_matches('\u{feff}').to_owned())),
                _ = tokio::signal::ctrl_c() => Ok(None),
            },
        }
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
    async fn say(&self, text: String) -> Result<Turn> {
        let (message, key) = (
            Message { agent: self.agent.clone(), ..Message::new(text) },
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
        self.follow(&turn.id).await
    }

    async fn follow(&self, turn: &str) -> Result<Turn> {
        let path = format!("{}/turns/{}", self.path, segment(turn)?);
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
            turn = self.print_reply(format!("{path}/stream")) => turn,
            stopped = cancelling => stopped,
            never = self.explain_silence(&path) => match never {},
        }
    }

    /// A turn may retry for minutes, as when the model's address is wrong. Say why it is quiet.
    async fn explain_silence(&self, path: &str) -> std::convert::Infallible {
        let mut said = None;
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            if let Ok(Turn { last_error: Some(error), text, .. }) =
                self.client.json(self.client.request(Method::GET, path)).await
                && text.is_empty()
                && said.replace(error.code.clone()).as_ref() != Some(&error.code)
            {
                eprintln!("[trying again: {}]", terminal::harmless(&error.message));
            }
        }
    }

    async fn print_reply(&self, path: String) -> Result<Turn> {
        #[derive(Deserialize)]
        struct Data {
            #[serde(alias = "delta")]
            text: String,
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
                "done" => {
                    let turn = serde_json::from_str(&event.data)?;
                    if self.json {
                        terminal::json(&turn)?
                    } else {
                        screen.show(true)?
                    }
                    return Ok(turn);
                }
                _ => {}
            }
        }
        bail!("the reply's stream ended early")
    }
}

/// What is printed cannot be taken back, so a new attempt is silent for as long as it says the same.
#[derive(Default)]
struct Screen {
    text: String,
    printed: String,
}

impl Screen {
    fn show(&mut self, is_final: bool) -> Result<()> {
        if self.printed.starts_with(&self.text) && !is_final {
            return Ok(());
        }
        match self.text.strip_prefix(&self.printed) {
            Some(new) => terminal::write(new)?,
            None => {
                terminal::write("\n")?;
                eprintln!(
                    "[that reply was cut off{}]",
                    if self.text.is_empty() { "" } else { "; this one replaces it" }
                );
                terminal::write(&self.text)?;
            }
        }
        self.printed.clone_from(&self.text);
        if is_final && !self.text.is_empty() { terminal::write("\n") } else { Ok(()) }
    }
}
