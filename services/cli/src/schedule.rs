//! `everturn schedule`

use anyhow::Result;
use everturn_base::{Host, Timestamp};
use everturn_scheduler_contract::Calendar;
use reqwest::Method;

use crate::{
    client::{Connection, segment},
    listing::{self, Column, cell},
    terminal,
};

#[derive(clap::Args)]
pub struct Schedule {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a cron expression's next times in UTC; this needs no gateway
    Next {
        /// Five fields, or six with seconds first, as one argument: '0 9 * * MON-FRI'
        cron: String,
        /// The IANA zone that it is read in [default: UTC]
        #[arg(long)]
        timezone: Option<String>,
        /// An RFC 3339 time [default: now]
        #[arg(long, value_parser = |text: &str| serde_json::from_value::<Timestamp>(text.into()))]
        after: Option<Timestamp>,
        #[arg(long, default_value_t = 5)]
        count: usize,
    },
    /// List the schedules, agents' own among them
    List,
    /// Fire a schedule now
    Trigger {
        name: String,
        /// The same key gives the same firing
        #[arg(long)]
        key: Option<String>,
    },
    /// List a schedule's firings, newest first
    History {
        name: String,
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Delete a schedule, with its history
    Delete { name: String },
}

const SCHEDULES: [Column; 5] = [
    ("NAME", |it| cell(&it["name"])),
    ("WHEN", |it| match it["every_seconds"].as_u64() {
        Some(seconds) => format!("every {seconds} s"),
        None => format!("{}{} {}", cell(&it["at"]), cell(&it["cron"]), cell(&it["timezone"])),
    }),
    ("STATUS", |it| cell(&it["status"])),
    ("NEXT", |it| cell(&it["next_at"]) + &cell(&it["error"])),
    ("CONVERSATION", |it| cell(&it["conversation"])),
];

const FIRINGS: [Column; 6] = [
    ("FIRING", |it| cell(&it["id"])),
    ("DUE", |it| it["due_at"].as_str().unwrap_or("triggered").to_owned()),
    ("STATUS", |it| cell(&it["status"])),
    ("MISSED", |it| cell(&it["missed"])),
    ("OUTCOME", |it| cell(&it["outcome"])),
    ("ERROR", |it| cell(&it["error"]["message"])),
];

impl Schedule {
    pub async fn run(self, json: bool) -> Result<()> {
        let path = |name: &str, rest: &str| anyhow::Ok(format!("schedules/{}{rest}", segment(name)?));
        let client = || self.connection.client();
        match &self.action {
            Action::Next { cron, timezone, after, count } => {
                let calendar = Calendar::new(cron, timezone.as_deref())?;
                let times = calendar.times_after(after.unwrap_or_else(|| Host::system().now())).take(*count);
                let mut times = times.map(|time| time.to_string().replace(".000000", ""));
                times.try_for_each(|time| if json { terminal::json(&time) } else { terminal::line(time) })
            }
            Action::List => listing::print(&client()?, "schedules", usize::MAX, SCHEDULES, json).await,
            Action::History { name, limit } => {
                listing::print(&client()?, &path(name, "/history")?, *limit, FIRINGS, json).await
            }
            Action::Trigger { name, key } => {
                let client = client()?;
                let request = client.request(Method::POST, &path(name, "/trigger")?);
                let request = key.iter().fold(request, |request, key| request.header("Idempotency-Key", key));
                listing::confirm(&client, request, "triggered", json).await
            }
            Action::Delete { name } => {
                let client = client()?;
                listing::confirm(&client, client.request(Method::DELETE, &path(name, "")?), "deleted", json)
                    .await
            }
        }
    }
}
