//! `everturn approvals`

use anyhow::Result;
use everturn_base::Payload;
use everturn_contracts::{
    approval::{Reason, Verdict},
    calls::ApprovalStatus,
};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};

use crate::{
    client::{Client, Connection, segment},
    listing, terminal,
};

#[derive(clap::Args)]
pub struct Approvals {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List those that are pending (the default)
    List,
    /// Let the call run, with exactly the arguments shown or with your own
    Approve {
        #[command(flatten)]
        answer: Answer,
        /// A JSON object that takes the place of all the call's arguments
        #[arg(long, value_parser = |json: &str| Payload::from_json(json.to_owned()).map_err(|error| error.to_string()))]
        arguments: Option<Payload>,
    },
    /// Refuse the call
    Reject(Answer),
}

#[derive(clap::Args)]
struct Answer {
    id: String,
    /// With a rejection, the model reads it
    #[arg(long)]
    comment: Option<String>,
    /// The person who decides
    #[arg(long, env = "USER")]
    by: Option<String>,
}

#[derive(Serialize)]
struct Decision {
    verdict: Verdict,
    comment: Option<String>,
    by: Option<String>,
    /// They stay unparsed, so that no number is rounded.
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Payload>,
}

#[derive(Deserialize)]
pub struct Approval {
    pub id: String,
    pub status: ApprovalStatus,
    conversation: String,
    tool: String,
    /// The arguments stay unparsed, so that no number is shown rounded.
    arguments: Payload,
    reason: Reason,
}

impl Approval {
    pub fn call(&self) -> String {
        let warning = match self.reason {
            Reason::Tool => "",
            Reason::EgressRule => " (held by an egress rule)",
            Reason::RepeatedCall => " (the agent keeps making this call, with the same result)",
            Reason::EarlierCallUncertain => " (an earlier call to this tool may already have happened)",
            Reason::Guard => " (a guard has asked for a person)",
        };
        terminal::one_line(&format!("{} {}{warning}", self.tool, self.arguments.json()))
    }
}

pub fn request(client: &Client, method: Method, id: &str) -> Result<RequestBuilder> {
    Ok(client.request(method, &format!("approvals/{}", segment(id)?)))
}

impl Approvals {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        let (verdict, Answer { id, comment, by }, arguments, done) = match self.action.unwrap_or(Action::List)
        {
            Action::List => return list(&client, json).await,
            Action::Approve { answer, arguments } => (Verdict::Approve, answer, arguments, "approved"),
            Action::Reject(answer) => (Verdict::Reject, answer, None, "rejected"),
        };
        let decision = Decision { verdict, comment, by, arguments };
        listing::confirm(&client, request(&client, Method::POST, &id)?.json(&decision), done, json).await
    }
}

async fn list(client: &Client, json: bool) -> Result<()> {
    const PENDING: &str = "approvals?status=pending";
    if json {
        return listing::print(client, PENDING, usize::MAX, [], json).await;
    }
    let mut rows = vec![["ID", "CONVERSATION", "CALL"].map(str::to_owned)];
    let take = |approval: Approval| {
        rows.push([approval.id.clone(), terminal::one_line(&approval.conversation), approval.call()]);
        Ok(())
    };
    client.each(PENDING, None, usize::MAX, take).await?;
    terminal::table(&rows)
}
