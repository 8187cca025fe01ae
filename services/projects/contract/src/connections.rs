//! A project's connections to channels. Their credentials go to the vault, and never come back.

use std::borrow::Cow;

use everturn_base::{Definition, Invalid};
use everturn_contracts::connection::{self, Connection};
use everturn_descriptor::{
    addresses,
    api::{Code, Page, Paging, Result, references},
    hooks::{self, Declaration, StatusReport},
    resource::{About, Context, Resource, Revised},
};
use everturn_journal::Stream;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The fields that reading adds. They are ignored when they are put back.
const READ_ONLY: [&str; 7] = ["name", "revision", "created_at", "credentials", "hook", "status", "problems"];

/// A connection to a channel. Its other fields, including its credentials, depend on its kind.
#[derive(Serialize, ToSchema)]
#[schema(as = Connection)]
pub(crate) struct Shown {
    /// The vendor, such as `slack`.
    kind: String,
    /// The agent that answers. The default is `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    /// The vendor's base address.
    #[serde(skip_serializing_if = "Option::is_none")]
    api_url: Option<String>,
    /// Whether a message that arrives while the agent works joins the running turn. By default it is answered afterwards.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    steer: bool,
    #[serde(flatten)]
    settings: Map<String, Value>,
    /// The names of the credentials that it has.
    #[schema(read_only, required = false)]
    credentials: Vec<String>,
    /// The path of its webhook.
    #[schema(read_only, required = false)]
    hook: String,
    #[serde(flatten)]
    #[schema(inline)]
    report: StatusReport,
}

/// A connection as a user wrote it. Only its channel knows which fields it may have.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    fn parse(&self) -> std::result::Result<Declaration, Invalid> {
        let mut fields = self.0.clone();
        fields.retain(|field, _| !READ_ONLY.contains(&field.as_str()));
        Declaration::parse(fields)
    }
}

impl PartialSchema for Fields {
    fn schema() -> RefOr<Schema> {
        Shown::schema()
    }
}

impl ToSchema for Fields {
    fn name() -> Cow<'static, str> {
        Shown::name()
    }
}

async fn show(context: &Context, revised: Revised<Connection>) -> Result<Revised<Shown>> {
    let Context { journal, project, .. } = context;
    let report = hooks::read_status(journal, project, &revised.name, &revised.definition).await?;
    let hook = format!(
        "/hooks/{}/{}",
        utf8_percent_encode(project, ESCAPED),
        utf8_percent_encode(&revised.name, ESCAPED)
    );
    Ok(revised.map(|Connection { kind, agent, api_url, steer, settings, credentials, .. }| Shown {
        kind,
        agent,
        api_url,
        steer,
        settings,
        credentials,
        hook,
        report,
    }))
}

pub(crate) struct Connections;

impl Resource for Connections {
    const ABOUT: About = About {
        on_put: "The body is the whole connection, with its credentials. It becomes a new revision only if something differs.",
        on_delete: "Its conversations stay.",
        order: 60,
        not_found: Code::CONNECTION_NOT_FOUND,
        ..About::new("connections", "connection", "The channels in which people reach your agents.")
    };
    type Declaration = Fields;
    type Shown = Revised<Shown>;

    fn check(fields: &Fields) -> std::result::Result<(), Invalid> {
        fields.parse().map(drop)
    }

    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        connection::check_name(field, name)
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Self::Shown>> {
        let Some(revised) = Revised::read(context, name).await? else { return Ok(None) };
        show(context, revised).await.map(Some)
    }

    async fn list(context: &Context, paging: Paging) -> Result<Page<Self::Shown>> {
        let read = |stream: Stream| async move { Self::read(context, stream.id().name()).await };
        context.page_of(Connection::KIND, paging, read).await
    }

    async fn put(context: &Context, name: &str, fields: Fields) -> Result<Self::Shown> {
        let (Context { journal, keyring, project }, declared) = (context, fields.parse()?);
        if let Some(agent) = declared.agent() {
            references::check_agent(journal, project, agent, None).await?;
        }
        for (field, url) in declared.addresses() {
            addresses::check_declared(journal, project, field, url).await?;
        }
        let revision = hooks::Connections::new(journal, keyring).put(project, name, &declared).await?;
        show(context, Revised::new(name, revision)).await
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        Ok(hooks::Connections::new(&context.journal, &context.keyring).delete(&context.project, name).await?)
    }

    fn fields() -> Vec<String> {
        hooks::fields()
    }

    fn variants() -> Vec<&'static str> {
        hooks::kinds().map(|kind| kind.name()).collect()
    }

    fn is_comparable(_: &Value) -> bool {
        false
    }
}
