//! What the file may declare.

use everturn_base::{Invalid, check_id};
use everturn_capabilities::schema;
use everturn_contracts::{
    agent::Agent,
    connection,
    egress::Egress,
    repository::{self, Repository},
    schedule::{self, Schedule},
    secret::{self, Secret},
    tool::{self, Tool},
};
use everturn_gateway::strictly;
use everturn_hooks::Declaration;
use everturn_notifications::Enrolment;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

pub struct Section {
    /// Its name in the file, and in the API's paths.
    pub table: &'static str,
    pub noun: &'static str,
    /// `None` for the one table that a project has.
    pub check_name: Option<CheckName>,
    /// Checks a table, and gives the body to send.
    pub read: fn(Value) -> Result<Value, Invalid>,
    /// The same body, from what the API answers. `None` if that cannot be known, as with a credential.
    pub stored: fn(Value) -> Option<Value>,
    pub keys: fn() -> Vec<String>,
    /// Whether `--prune` may delete this item of the API's list.
    pub may_prune: fn(&Value) -> bool,
}

type CheckName = fn(&str, &str) -> Result<(), Invalid>;

/// Each may refer to those before it.
pub const SECTIONS: &[Section] = &[
    Section {
        table: "secrets",
        noun: "secret",
        check_name: Some(secret::check_name),
        read: |table| read(table, |given: &GivenSecret| Secret::new(&given.origins).map(drop)),
        stored: |_| None,
        keys: keys::<GivenSecret>,
        // Nothing could bring one back.
        may_prune: |_| false,
    },
    Section {
        table: "egress",
        noun: "egress rules",
        check_name: None,
        read: |table| read(table, Egress::check),
        stored: stored::<Egress>,
        keys: keys::<Egress>,
        may_prune: |_| true,
    },
    Section {
        table: "tools",
        noun: "tool",
        check_name: Some(tool::check_name),
        read: |table| read(table, schema::check_tool),
        stored: stored::<Tool>,
        keys: keys::<Tool>,
        // Its own binary declared it.
        may_prune: |tool| tool["kind"] != "function",
    },
    Section {
        table: "agents",
        noun: "agent",
        check_name: Some(check_id),
        read: |table| read(table, schema::check_agent),
        stored: stored::<Agent>,
        keys: keys::<Agent>,
        may_prune: |_| true,
    },
    Section {
        table: "connections",
        noun: "connection",
        check_name: Some(connection::check_name),
        read: |table| Declaration::parse(table.as_object().cloned().unwrap_or_default()).map(|_| table),
        stored: |_| None,
        keys: everturn_hooks::fields,
        may_prune: |_| true,
    },
    Section {
        table: "repositories",
        noun: "repository",
        check_name: Some(repository::check_name),
        read: |table| read(table, everturn_hooks::github::check_repository),
        // Declaring one that has failed tries it again.
        stored: |item| if item["status"] == "failed" { None } else { stored::<Repository>(item) },
        keys: keys::<Repository>,
        may_prune: |_| true,
    },
    Section {
        table: "schedules",
        noun: "schedule",
        check_name: Some(schedule::check_name),
        read: |table| read(table, everturn_schedules::check),
        stored: stored::<Schedule>,
        keys: keys::<Schedule>,
        may_prune: |schedule| schedule["set_by_agent"] != true,
    },
    Section {
        table: "devices",
        noun: "device",
        check_name: Some(check_id),
        read: |table| read(table, Enrolment::check),
        stored: |_| None,
        keys: keys::<Enrolment>,
        // Most are enrolled by an app.
        may_prune: |_| false,
    },
    Section {
        table: "webhooks",
        noun: "webhook",
        check_name: Some(check_id),
        read: |table| read(table, everturn_notifications::Declaration::check),
        stored: |_| None,
        keys: keys::<everturn_notifications::Declaration>,
        may_prune: |_| true,
    },
];

#[derive(Serialize, Deserialize, JsonSchema)]
struct GivenSecret {
    #[serde(deserialize_with = "unquoted")]
    value: String,
    #[serde(default)]
    origins: Vec<String>,
}

/// Serde's own message would quote the value.
fn unquoted<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    String::deserialize(input).map_err(|_| serde::de::Error::custom("must be text"))
}

fn read<T: Serialize + DeserializeOwned>(
    table: Value,
    check: fn(&T) -> Result<(), Invalid>,
) -> Result<Value, Invalid> {
    let typed = strictly(table, "", &[])?;
    check(&typed)?;
    serde_json::to_value(typed).map_err(|error| Invalid::new("", error.to_string()))
}

fn stored<T: Serialize + DeserializeOwned>(item: Value) -> Option<Value> {
    serde_json::to_value(serde_json::from_value::<T>(item).ok()?).ok()
}

fn keys<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys).cloned().collect()
}
