//! `everturn usage`

use anyhow::Result;
use serde_json::Value;

use crate::{
    client::{Connection, encode},
    listing::cell,
    terminal,
};

const COUNTS: [(&str, &str); 4] = [
    ("INPUT", "input_tokens"),
    ("CACHED", "cached_input_tokens"),
    ("OUTPUT", "output_tokens"),
    ("UNPRICED", "unpriced_tokens"),
];

#[derive(clap::Args)]
pub struct Usage {
    /// What to group by, joined by commas
    #[arg(long, value_delimiter = ',', default_value = "model", value_parser = ["tenant", "user", "agent", "model", "day"])]
    group_by: Vec<String>,
    /// The first day in UTC, such as 2027-01-01; the default is the first of the month
    #[arg(long)]
    from: Option<String>,
    /// The last day in UTC; the default is today
    #[arg(long)]
    to: Option<String>,
    /// Count only this tenant's usage
    #[arg(long)]
    tenant: Option<String>,
    /// Count only the usage of users with this id
    #[arg(long)]
    user: Option<String>,
    /// The most groups to list; the default is all
    #[arg(long)]
    limit: Option<usize>,
    #[command(flatten)]
    connection: Connection,
}

impl Usage {
    pub async fn run(self, json: bool) -> Result<()> {
        let mut path = format!("usage?group_by={}", self.group_by.join(","));
        for (name, value) in
            [("from", &self.from), ("to", &self.to), ("tenant", &self.tenant), ("user", &self.user)]
        {
            path.extend(value.iter().map(|value| format!("&{name}={}", encode(value))));
        }
        let headings = self.group_by.iter().map(String::as_str).chain(COUNTS.map(|(heading, _)| heading));
        let mut rows = vec![Vec::from_iter(headings.chain(["USD"]).map(str::to_uppercase))];
        let take = |group: Value| {
            if json {
                return terminal::json(&group);
            }
            let fields = self.group_by.iter().map(String::as_str).chain(COUNTS.map(|(_, field)| field));
            let cost = format!("{:.6}", group["cost_usd"].as_f64().unwrap_or_default());
            rows.push(fields.map(|field| cell(&group[field])).chain([cost]).collect());
            Ok(())
        };
        self.connection.client()?.each(&path, None, self.limit.unwrap_or(usize::MAX), take).await?;
        if json { Ok(()) } else { terminal::table(&rows) }
    }
}
