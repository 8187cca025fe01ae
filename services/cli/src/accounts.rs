//! `everturn accounts`

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    access::read_value,
    client::{Connection, segment},
    listing::{self, Column, cell},
    terminal,
};

#[derive(clap::Args)]
pub struct Accounts {
    /// The user whose accounts are meant
    #[arg(long)]
    user: String,
    /// The user's tenant, if they have one
    #[arg(long)]
    tenant: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the user's connected accounts (the default); no credential can be read back
    List,
    /// Store the user's credential for an integration. It is read from standard input
    Set { integration: String },
    /// Print the link at which the user connects an account; give it to nobody else
    Link { integration: String },
    /// Delete the user's credential for an integration
    Delete { integration: String },
}

impl Accounts {
    pub async fn run(self, json: bool) -> Result<()> {
        let (client, user) = (self.connection.client()?, segment(&self.user)?);
        let tenant = self.tenant.as_deref().map(segment).transpose()?;
        let query = tenant.map(|tenant| format!("?tenant={tenant}")).unwrap_or_default();
        let request = |method, name: &str, rest: &str| {
            anyhow::Ok(
                client.request(method, &format!("users/{user}/accounts/{}{rest}{query}", segment(name)?)),
            )
        };
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let columns: [Column; 3] = [
                    ("INTEGRATION", |it| cell(&it["name"])),
                    ("CONNECTED", |it| cell(&it["connected_at"])),
                    ("ORIGINS", |it| cell(&it["origins"])),
                ];
                listing::print(&client, &format!("users/{user}/accounts{query}"), usize::MAX, columns, json)
                    .await
            }
            Action::Set { integration } => {
                let request = request(Method::PUT, &integration, "")?.json(&json!({"value": read_value()?}));
                listing::confirm(&client, request, "set", json).await
            }
            Action::Link { integration } => {
                let link: Value = client.json(request(Method::POST, &integration, "/link")?).await?;
                if json { terminal::json(&link) } else { terminal::line(cell(&link["url"])) }
            }
            Action::Delete { integration } => {
                listing::confirm(&client, request(Method::DELETE, &integration, "")?, "done", json).await
            }
        }
    }
}
