//! A project's outgoing webhooks. Their secrets go to the vault, and never come back.

use everturn_base::{Invalid, Timestamp, obligation::Fault};
use everturn_descriptor::{
    addresses,
    api::{Code, Level, Method, Page, Paging, Result, StatusCode},
    resource::{About, Call, Context, Operation, Resource},
};
use everturn_journal::Stream;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{
    Declaration, Stall, Subscription, Webhooks,
    webhook::{KIND, Selection},
};

#[derive(Serialize, ToSchema)]
#[schema(as = Webhook)]
pub(crate) struct Shown {
    name: String,
    revision: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    url: String,
    #[serde(flatten)]
    selection: Selection,
    status: WebhookStatus,
    /// How many events the webhook has delivered, as of a few seconds ago.
    delivered: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    delivered_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<WebhookFailure>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum WebhookStatus {
    Active,
    Retrying,
    /// The webhook waits to be resumed, and loses no events meanwhile.
    Parked,
}

/// The event that the webhook could not deliver.
#[derive(Serialize, ToSchema)]
struct WebhookFailure {
    stream: String,
    offset: u64,
    #[schema(value_type = Object)]
    error: Fault,
    tries: u32,
    #[schema(value_type = Option<String>, format = DateTime)]
    retry_at: Option<Timestamp>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resumption {
    /// Skips the event at which the webhook failed, so that event is never delivered.
    skip: Option<bool>,
}

async fn read(stream: Stream) -> Result<Option<Shown>> {
    let state = Subscription::read(&stream).await?.state;
    let Some(webhook) = state.webhook.clone() else { return Ok(None) };
    let failure = state.stall.clone().map(|Stall { obstacle, failures, retry_at }| WebhookFailure {
        stream: obstacle.path,
        offset: obstacle.offset,
        error: obstacle.error,
        tries: failures,
        retry_at,
    });
    Ok(Some(Shown {
        name: stream.id().name().to_owned(),
        revision: state.revision,
        created_at: state.revised_at,
        url: webhook.url,
        selection: webhook.selection,
        status: match &failure {
            None => WebhookStatus::Active,
            Some(WebhookFailure { retry_at: Some(_), .. }) => WebhookStatus::Retrying,
            Some(_) => WebhookStatus::Parked,
        },
        delivered: state.delivered,
        delivered_at: state.delivered_at,
        failure,
    }))
}

fn webhooks(context: &Context) -> Webhooks<'_> {
    Webhooks::new(&context.journal, &context.keyring, &context.project)
}

async fn existing(context: &Context, name: &str) -> Result<Shown> {
    WebhookResource::read(context, name).await?.ok_or_else(|| WebhookResource::ABOUT.missing(name))
}

pub(crate) struct WebhookResource;

impl Resource for WebhookResource {
    const ABOUT: About = About {
        on_put: "A new one gets the events from now on. A changed one keeps its place, and is tried at once.",
        order: 100,
        // A webhook's address often holds a credential, and it can be sent any stream.
        read_level: Level::Admin,
        read_only_fields: &["name", "status", "delivered", "delivered_at", "failure"],
        not_found: Code::not_found("webhook_not_found"),
        ..About::new("webhooks", "webhook", "The addresses to which the project's events are sent.")
    };
    type Declaration = Declaration;
    type Shown = Shown;

    fn check(declaration: &Declaration) -> std::result::Result<(), Invalid> {
        declaration.check()
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Shown>> {
        read(webhooks(context).stream(name)?).await
    }

    async fn list(context: &Context, paging: Paging) -> Result<Page<Shown>> {
        context.page_of(KIND, paging, read).await
    }

    async fn put(context: &Context, name: &str, declaration: Declaration) -> Result<Shown> {
        addresses::check_declared(&context.journal, &context.project, "url", &declaration.url).await?;
        webhooks(context).put(name, &declaration).await?;
        existing(context, name).await
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        Ok(webhooks(context).delete(name).await?)
    }

    fn operations() -> Vec<Operation> {
        let mut operations = Operation::standard::<Self>();
        operations.push(
            Operation::new(Method::Post, "/{name}/resume", Level::Admin, resume)
                .named("resume_webhook", "Resume a webhook")
                .described("One that is parked or waits to retry is tried at once. Any other stays as it is.")
                .takes_query::<Resumption>()
                .answers::<Shown>(StatusCode::OK, "All but its secrets"),
        );
        operations
    }

    fn is_comparable(_: &Value) -> bool {
        false
    }
}

async fn resume(call: Call) -> Result<Shown> {
    let (Resumption { skip }, Call { context, name, .. }) = (call.query()?, call);
    let resuming = async {
        webhooks(&context).resume(&name, skip.unwrap_or_default()).await?;
        existing(&context, &name).await
    };
    context.with_deadline(resuming).await
}
