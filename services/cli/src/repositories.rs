//! `everturn repositories`

use anyhow::Result;
use reqwest::Method;

use crate::{
    client::{Connection, segment},
    listing::{self, Column, cell},
};

#[derive(clap::Args)]
pub struct Repositories {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, each with the commit that its folder holds [default]
    List,
    /// Import the head now, after a lost webhook or a failure
    Sync { name: String },
    /// Forget one, and delete its folder; nothing changes on GitHub
    Delete { name: String },
}

const COLUMNS: [Column; 7] = [
    ("NAME", |it| cell(&it["name"])),
    ("REMOTE", |it| cell(&it["remote"])),
    ("STATUS", |it| cell(&it["status"])),
    ("BRANCH", |it| cell(&it["head"]["branch"])),
    ("COMMIT", |it| cell(&it["head"]["commit"]).chars().take(12).collect()),
    ("LEFT OUT", |it| cell(&it["head"]["left_out"])),
    ("ERROR", |it| cell(&it["error"]["message"])),
];

impl Repositories {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let (method, name, rest, done) = match self.action.unwrap_or(Action::List) {
            Action::List => return listing::print(&client, "repositories", usize::MAX, COLUMNS, json).await,
            Action::Sync { name } => (Method::POST, name, "/sync", "asked for"),
            Action::Delete { name } => (Method::DELETE, name, "", "deleted"),
        };
        let request = client.request(method, &format!("repositories/{}{rest}", segment(&name)?));
        listing::confirm(&client, request, done, json).await
    }
}
