//! `everturn erase`

use std::time::Duration;

use anyhow::{Result, bail};
use everturn_base::retry::Backoff;
use everturn_contracts::{conversation::Principal, turns::TurnError};
use everturn_projects_contract::erasure::{Status, UserErased};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{client::Connection, terminal};

const LOOKS: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(1) };
/// This many checks take about three seconds.
const LOOKS_IN_SILENCE: u32 = 8;

#[derive(clap::Args)]
pub struct Erase {
    /// This conversation
    #[arg(long, value_name = "ID", required_unless_present = "user", conflicts_with_all = ["user", "tenant"])]
    conversation: Option<String>,
    /// Its channel, such as slack, if it has one
    #[arg(long, requires = "conversation")]
    channel: Option<String>,
    /// All of this user's conversations, accounts, schedules, chat tokens and devices
    #[arg(long)]
    user: Option<String>,
    /// The user's tenant, if they have one
    #[arg(long, requires = "user")]
    tenant: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    id: String,
    status: Status,
    conversations: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserErased>,
    #[serde(skip_serializing)]
    error: Option<TurnError>,
}

fn report_user(conversations: u64, user: &UserErased) -> Result<()> {
    let UserErased { accounts, schedules, tokens, devices, memory_lines, cases, same_user } = user;
    terminal::line(format!("Done. Conversations erased: {conversations}."))?;
    terminal::line(format!(
        "Accounts: {accounts}. Schedules: {schedules}. Chat tokens: {tokens}. Devices: {devices}. Lines of memory: {memory_lines}. Cases of datasets: {cases}."
    ))?;
    same_user.iter().try_for_each(|other| {
        let place =
            other.tenant.as_ref().map_or("with no tenant".to_owned(), |it| format!("under the tenant {it}"));
        terminal::line(terminal::one_line(&format!(
            "A user of this id also exists {place}, and was not erased."
        )))
    })
}

impl Erase {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let subject = match self.user {
            Some(user) => json!({"principal": Principal { user, tenant: self.tenant }}),
            None => json!({"conversation": self.conversation, "channel": self.channel}),
        };
        let mut erasure: Progress =
            client.json(client.request(Method::POST, "erasures").json(&subject)).await?;
        let (route, mut looks) = (format!("erasures/{}", erasure.id), LOOKS.start());
        while erasure.status == Status::Running {
            if looks.failures() == LOOKS_IN_SILENCE {
                eprintln!(
                    "[the projects domain is at work on {route}, and goes on if you stop this command]"
                );
            }
            looks.pause().await;
            erasure = client.persist(|| client.request(Method::GET, &route)).await?.json().await?;
        }
        match erasure.conversations {
            None => {
                bail!("the erasure failed: {}", erasure.error.map(|error| error.message).unwrap_or_default())
            }
            Some(_) if json => terminal::json(&erasure),
            Some(count) if let Some(user) = &erasure.user => report_user(count, user),
            Some(0) => terminal::line("Done: there was no such conversation to erase."),
            Some(count) => terminal::line(format!("Done. Conversations erased: {count}.")),
        }
    }
}
