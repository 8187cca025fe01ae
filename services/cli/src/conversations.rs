//! `everturn conversations`

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    client::{Connection, segment},
    listing::{self, Column, cell},
    transcript,
};

#[derive(clap::Args)]
pub struct Conversations {
    #[command(subcommand)]
    action: Option<Action>,
    /// The conversation's channel, such as slack, or the only one to list
    #[arg(long, global = true)]
    channel: Option<String>,
    /// How many to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// List only those whose principal is this user
    #[arg(long)]
    user: Option<String>,
    /// List only those whose principal has this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// List only those in which this agent was the last to take up a turn
    #[arg(long)]
    agent: Option<String>,
    /// List only those whose oldest open turn, or else whose last turn, has this status
    #[arg(long, value_parser = ["queued", "running", "waiting", "succeeded", "failed", "cancelled"])]
    status: Option<String>,
    /// List only those that were last active from this date or time on, such as 2027-01-31
    #[arg(long)]
    since: Option<String>,
    /// List only those that were last active before this date or time
    #[arg(long)]
    until: Option<String>,
    /// List only those that hold these words
    #[arg(long)]
    search: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

// This is what a backend tells the agent about one conversation. A doc comment would replace a command's own help.
#[derive(clap::Args, Serialize)]
pub struct Trusted {
    /// The conversation's instructions, which follow the agent's from now on; an empty text removes them
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
    /// The conversation's time zone, such as Europe/Paris; an empty text removes it
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
}

impl Trusted {
    pub fn is_given(&self) -> bool {
        self.instructions.is_some() || self.timezone.is_some()
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set its instructions or its time zone, and create it if need be
    Set {
        id: String,
        #[command(flatten)]
        trusted: Trusted,
    },
    /// Print what its user, its agents and any person in their place have said
    Transcript {
        id: String,
        /// Print only this many of the latest messages
        #[arg(long)]
        last: Option<usize>,
    },
    /// Answer in the agent's place. Pause it first to keep the agent from answering
    Reply {
        id: String,
        text: String,
        /// The name under which the user and the model are shown the reply
        #[arg(long)]
        name: Option<String>,
    },
    /// Let another agent answer from the next turn on
    HandOff { id: String, agent: String },
    /// Start no model call or tool call until it is resumed
    Pause { id: String },
    /// Go on after a pause, or after the step limit
    Resume { id: String },
    /// Give an exhausted context's recovery all its attempts again
    ClearExhaustion { id: String },
}

impl Conversations {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let mut body = None;
        let (method, id, route, done) = match &self.action {
            Some(Action::Transcript { id, last }) => {
                return transcript::print(&client, id, self.channel.as_deref(), *last, json).await;
            }
            Some(Action::Reply { id, text, name }) => {
                body = Some(json!({"text": text, "name": name}));
                (Method::POST, id, "replies", "replied")
            }
            Some(Action::HandOff { id, agent }) => {
                body = Some(json!({"agent": agent}));
                (Method::POST, id, "handoffs", "handed off")
            }
            Some(Action::Set { id, trusted }) => {
                ensure!(trusted.is_given(), "give --instructions or --timezone");
                let request = client.request(Method::PUT, &format!("conversations/{}", segment(id)?));
                let request = request.query(&[("channel", &self.channel)]).json(trusted);
                return listing::confirm(&client, request, "set", json).await;
            }
            Some(Action::Pause { id }) => (Method::POST, id, "pause", "paused"),
            Some(Action::Resume { id }) => (Method::POST, id, "resume", "resumed"),
            Some(Action::ClearExhaustion { id }) => (Method::DELETE, id, "context-exhausted", "cleared"),
            None => {
                let filters = [
                    ("user", &self.user),
                    ("tenant", &self.tenant),
                    ("channel", &self.channel),
                    ("agent", &self.agent),
                    ("status", &self.status),
                    ("since", &self.since),
                    ("until", &self.until),
                    ("search", &self.search),
                ];
                let filters = filters
                    .map(|(name, value)| Some(format!("{name}={}", crate::client::encode(value.as_ref()?))));
                let path =
                    format!("conversations?{}", filters.into_iter().flatten().collect::<Vec<_>>().join("&"));
                let columns: [Column; 5] = [
                    ("ACTIVE", |it| cell(&it["active_at"])),
                    ("ID", |it| cell(&it["id"])),
                    ("CHANNEL", |it| cell(&it["channel"])),
                    ("NEEDS", needs),
                    ("TITLE", |it| cell(&it["title"])),
                ];
                return listing::print(&client, &path, self.limit, columns, json).await;
            }
        };
        let mut request = client.request(method, &format!("conversations/{}/{route}", segment(id)?));
        if let Some(body) = body {
            request = request.json(&body);
        }
        listing::confirm(&client, request.query(&[("channel", &self.channel)]), done, json).await
    }
}

fn needs(conversation: &Value) -> String {
    let waits_for = |kind| {
        conversation["waiting_for"].as_array().is_some_and(|all| all.iter().any(|it| it["kind"] == kind))
    };
    let needs = [
        ("approval", waits_for("approval")),
        ("review", waits_for("review")),
        ("answer", waits_for("question")),
        ("account", waits_for("account")),
        ("resume", waits_for("resume") || conversation["paused"] == true),
        ("worker", waits_for("worker")),
        ("signal", waits_for("signal")),
        ("check", conversation["uncertain_calls"].as_array().is_some_and(|calls| !calls.is_empty())),
        ("room", conversation["context_exhausted"] == true),
    ];
    needs.iter().filter(|(_, is_needed)| *is_needed).map(|(need, _)| *need).collect::<Vec<_>>().join(",")
}
