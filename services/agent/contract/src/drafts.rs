//! Drafts of an agent. A draft has a revision's number, but answers only a message that names it, until it is promoted.

use everturn_contracts::agent::{Agent, Drafted};
use everturn_descriptor::{
    api::{
        Code, Level, Method, Page, Paging, Problem, Result, StatusCode,
        store::{self, append_work, gateway},
    },
    resource::{Call, Checked, Declared, Operation, Revised, append_revision},
};
use everturn_journal::{Append, NewEvent, Outcome, Revision, Stream};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::Agents;

#[derive(Deserialize, ToSchema)]
struct Promotion {
    /// The draft's number.
    revision: u64,
}

pub(crate) fn operations() -> Vec<Operation> {
    let (checked, description) = ("Checked_Agent", "The draft");
    vec![
        Operation::new(Method::Post, "/{name}/drafts", Level::Admin, add)
            .named("add_agent_draft", "Add a draft")
            .described("It answers only a message or an evaluation that names its `revision`.")
            .takes_body::<Agent>()
            .answers_as::<Checked<Agent>>(checked, StatusCode::CREATED, description),
        Operation::new(Method::Get, "/{name}/drafts", Level::Operate, list)
            .named("list_agent_drafts", "List its drafts, oldest first")
            .takes_query::<Paging>()
            .answers_page_as::<Revised<Agent>>("Revised_Agent"),
        Operation::new(Method::Post, "/{name}/promote", Level::Admin, promote)
            .named("promote_agent_draft", "Promote a draft")
            .described("The draft's definition becomes the revision in force.")
            .takes_body::<Promotion>()
            .answers_as::<Checked<Agent>>(checked, StatusCode::OK, "The revision in force"),
    ]
}

fn stream(call: &Call) -> Result<Stream> {
    Agents::validate_name("name", &call.name)?;
    Ok(call.context.journal.definition::<Agent>(&call.context.project, &call.name)?)
}

async fn add(call: Call) -> Result<Checked<Agent>> {
    let (stream, Call { context, name, body, .. }) = (stream(&call)?, call);
    // A client may send back what it has read.
    let agent: Agent = body?.parse_ignoring(&["name", "revision", "created_at"])?;
    Agents::validate(&agent)?;
    let adding = async {
        loop {
            let head = stream.refresh().await?;
            // A repeated request, or a job that tries the same file again, adds nothing.
            if let Some(same) = stream
                .revision::<Agent>(head.offset)
                .await?
                .filter(|last| last.is_draft && last.definition == agent)
            {
                return Ok(same);
            }
            Agents::admit(&stream, &agent).await?;
            let event = NewEvent::new(gateway(), &Drafted(agent.clone()))?;
            let bytes = event.payload.json().len();
            let _read_again: Outcome = append_work(
                &stream,
                Append { expect_offset: Some(head.offset), ..Append::of([event]) },
                bytes,
                Ok(()),
            )
            .await?;
        }
    };
    let draft = Revised::new(&name, context.with_deadline(adding).await?);
    let warnings = Agents::warnings(&context, &draft).await;
    Ok(Checked::new(draft, &warnings))
}

async fn list(call: Call) -> Result<Page<Revised<Agent>>> {
    let show = |event: &_| Some(Revised::new(&call.name, Revision::of_draft(event)?));
    store::page_of_events(&stream(&call)?, &call.query()?, show).await
}

async fn promote(call: Call) -> Result<Checked<Agent>> {
    let (stream, Call { context, name, body, .. }) = (stream(&call)?, call);
    let Promotion { revision } = body?.parse()?;
    let promoting = async {
        let Some(draft) = stream.revision::<Agent>(revision).await?.filter(|found| found.is_draft) else {
            return Err(Problem::new(
                Code::AGENT_NOT_FOUND,
                format!("the agent {name} has no draft {revision}"),
            )
            .field("revision"));
        };
        append_revision::<Agents>(&context, &name, draft.definition).await
    };
    let revised = context.with_deadline(promoting).await?;
    let warnings = Agents::warnings(&context, &revised).await;
    Ok(Checked::new(revised, &warnings))
}
