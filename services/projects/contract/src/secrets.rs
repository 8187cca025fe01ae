//! A project's secrets. Their values go to the vault, and never come back.

use everturn_base::{EventSet, Invalid, Timestamp};
use everturn_contracts::secret::{self, Secret, Used};
use everturn_descriptor::{
    api::{Code, Level, Method, Page, Paging, Problem, Result, store::page_of_events},
    resource::{About, Call, Context, Operation, Resource, Revised},
};
use everturn_secrets::Plaintext;
use everturn_telemetry::current_trace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, JsonSchema, ToSchema)]
pub(crate) struct NewSecret {
    #[serde(deserialize_with = "unquoted")]
    #[schema(write_only)]
    value: String,
    /// The origins to which the secret may be sent. If there are none, it goes only to the address or the program that
    /// a tool declares.
    origins: Option<Vec<String>>,
}

/// Reads a text. Serde's own error would quote a value that was given as a number.
fn unquoted<'de, D: serde::Deserializer<'de>>(input: D) -> std::result::Result<String, D::Error> {
    String::deserialize(input).map_err(|_| serde::de::Error::custom("must be text"))
}

#[derive(Serialize, ToSchema)]
struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    #[serde(flatten)]
    used: Used,
}

pub(crate) struct Secrets;

impl Resource for Secrets {
    const ABOUT: About = About {
        on_put: "The value is sealed, and can never be read back.",
        on_delete: "Its audit stays.",
        order: 10,
        not_found: Code::SECRET_NOT_FOUND,
        ..About::new("secrets", "secret", "The sealed values that tools send, and that models never see.")
    };
    type Declaration = NewSecret;
    type Shown = Revised<Secret>;

    fn check(secret: &NewSecret) -> std::result::Result<(), Invalid> {
        Secret::new(secret.origins.as_deref().unwrap_or_default()).map(drop)
    }

    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        secret::check_name(field, name)
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Self::Shown>> {
        Revised::read(context, name).await
    }

    async fn list(context: &Context, paging: Paging) -> Result<Page<Self::Shown>> {
        Revised::list(context, paging).await
    }

    async fn put(context: &Context, name: &str, secret: NewSecret) -> Result<Self::Shown> {
        let (value, origins) = (Plaintext::new(secret.value), secret.origins.unwrap_or_default());
        Ok(Revised::new(
            name,
            context.vault().put(&context.project, name, &value, &origins, current_trace()).await?,
        ))
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        Ok(context.vault().delete(&context.project, name, current_trace()).await?)
    }

    /// A parser's complaint quotes its input, and the value may be anywhere in a body that is malformed.
    fn redact(problem: Problem) -> Problem {
        if problem.code() != Code::INVALID_REQUEST {
            return problem;
        }
        let invalid = match problem.document().field.as_deref() {
            Some("value") => Invalid::new("value", "must be a JSON string"),
            Some("origins") => Invalid::new("origins", "must be a list of strings"),
            _ => Invalid::new(
                "body",
                "must be a JSON object with a string `value`, perhaps a list of `origins`, and nothing else",
            ),
        };
        invalid.into()
    }

    fn operations() -> Vec<Operation> {
        let mut operations = Operation::standard::<Self>();
        operations.push(
            Operation::new(Method::Get, "/{name}/audit", Level::Admin, audit)
                .named("list_secret_uses", "List a secret's uses, oldest first")
                .takes_query::<Paging>()
                .answers_page::<AuditEntry>(),
        );
        operations
    }

    fn is_comparable(_: &Value) -> bool {
        false
    }

    /// A secret is never pruned, because nothing could bring its value back.
    fn may_prune(_: &Value) -> bool {
        false
    }
}

async fn audit(call: Call) -> Result<Page<AuditEntry>> {
    secret::check_name("name", &call.name)?;
    let stream = call.context.journal.stream(&secret::audit_stream(&call.context.project, &call.name)?);
    page_of_events(&stream, &call.query()?, |event| {
        Some(AuditEntry { time: event.time, used: Used::decode(event)?.ok()? })
    })
    .await
}
