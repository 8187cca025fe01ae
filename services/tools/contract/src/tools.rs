//! A project's tools, and the health of those that are MCP servers.

use std::time::Duration;

use everturn_base::{Invalid, obligation::Fault};
use everturn_contracts::{
    account::Integration,
    tool::{self, Kind, Tool},
};
use everturn_descriptor::{
    addresses,
    api::{Code, Level, Method, Problem, Result, StatusCode, references::in_force, store::in_time},
    resource::{About, Call, Context, Declared, Operation, Revised, append_deletion, append_revision},
};
use everturn_journal::{Journal, Stream};
use everturn_secrets::{WithCredentials, needs_sealing, unsealable_field};
use everturn_telemetry::current_trace;
use everturn_tool_calls::{
    checkup::{Checker, UNCHECKED},
    schema,
    server_report::{self, Question, ServerReport},
};
use serde_json::Value;

use crate::openapi;

/// Checking a declaration includes trying its MCP servers, which may be slow to start.
const CHECKING_TIME: Duration = Duration::from_secs(30);

/// The kind of resource whose definitions are tools.
pub struct Tools;

impl Declared for Tools {
    const ABOUT: About = About {
        order: 40,
        not_found: Code::TOOL_NOT_FOUND,
        ..About::new("tools", "tool", "What agents can call.")
    };
    type Definition = Tool;

    fn validate(tool: &Tool) -> std::result::Result<(), Invalid> {
        schema::check_tool(tool)?;
        openapi::check_inline(tool)
    }

    fn validate_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        tool::check_name(field, name)
    }

    fn validate_named(name: &str, tool: &Tool) -> std::result::Result<(), Invalid> {
        tool.check_named(name)
    }

    async fn store(context: &Context, name: &str, tool: Tool) -> Result<Revised<Tool>> {
        let Context { journal, keyring, project } = context;
        check_references(journal, project, &tool).await?;
        let stream = journal.definition::<Tool>(project, name)?;
        stream.refresh().await?;
        let latest = stream.revision_to_replace::<Tool>().await?;
        if tool.kind != Kind::Worker && latest.is_some_and(|it| it.definition.kind == Kind::Worker) {
            return Err(declared_by_worker("tool", &stream));
        }
        // With no key nothing can be sealed, which is a reason to refuse only what is known to be a credential.
        let must_seal =
            if keyring.has_key() { needs_sealing(&tool) } else { unsealable_field(&tool).is_some() };
        if !must_seal && seal_in_force(context, name).await?.is_none() {
            return append_revision::<Self>(context, name, tool).await;
        }
        Ok(Revised::new(name, context.vault().declare_tool(project, name, &tool, current_trace()).await?))
    }

    async fn withdraw(context: &Context, name: &str, only: Option<u64>) -> Result<()> {
        let (project, vault) = (&context.project, context.vault());
        if only.is_none() {
            return Ok(vault.withdraw::<Tool>(project, name, current_trace()).await?);
        }
        let seal = seal_in_force(context, name).await?;
        append_deletion::<Self>(context, name, only).await?;
        if let Some(seal) = seal
            && seal_in_force(context, name).await?.as_ref() != Some(&seal)
        {
            vault.erase_credentials(project, &Tool::holder(name), &seal).await?;
        }
        Ok(())
    }

    fn is_shown_whole(shown: &Value) -> bool {
        serde_json::from_value::<Tool>(shown.clone()).is_ok_and(|tool| !needs_sealing(&tool))
    }

    async fn warnings(context: &Context, revised: &Revised<Tool>) -> Vec<Fault> {
        let mut checker = Checker::new(&context.journal, &context.project);
        warnings_in_time(&context.journal, checker.tool(&revised.name, &revised.definition)).await
    }

    fn actions() -> Vec<Operation> {
        let server = Operation::new(Method::Get, "/{name}/server", Level::Operate, server)
            .named("get_tool_server", "Show the health and functions of an MCP server or an API")
            .described("A worker asks the server now, in a session that nobody else uses.")
            .answers::<ServerReport>(StatusCode::OK, "What the server offers, or why it is down");
        vec![server]
    }

    /// A function is declared by the program that hosts it, and never by a file.
    fn is_prunable(shown: &Value) -> bool {
        shown["kind"] != "function" && shown["kind"] != "worker"
    }
}

/// Checks that the tool's integration exists, and that its address is within the project's reach.
async fn check_references(journal: &Journal, project: &str, tool: &Tool) -> Result<()> {
    if let Some(name) = &tool.account
        && in_force::<Integration>(journal, project, name).await?.is_none()
    {
        let reason =
            format!("names the integration {name}, which this project has not declared; declare it first");
        return Err(Invalid::new("account", reason).into());
    }
    let Some(url) = &tool.url else { return Ok(()) };
    addresses::check_declared(journal, project, "url", url).await?;
    let Some(url) = tool.document_url() else { return Ok(()) };
    addresses::check_declared(journal, project, "document", url).await
}

async fn seal_in_force(context: &Context, name: &str) -> Result<Option<String>> {
    let stream = context.journal.definition::<Tool>(&context.project, name)?;
    stream.refresh().await?;
    let latest = stream.revision_to_replace::<Tool>().await?;
    Ok(latest.and_then(|latest| latest.definition.seal().map(str::to_owned)))
}

/// Refuses a tool that may not be mounted on one of a project's conversations. A mount is an event of the
/// conversation, which forks and exports copy, so nothing in it is sealed.
pub async fn admit_mount(journal: &Journal, project: &str, tool: &Tool) -> Result<()> {
    if let Some(field) = unsealable_field(tool) {
        let reason =
            "would be readable in the conversation: store a secret, and write `{{secret:NAME}}` here";
        return Err(Invalid::new(field, reason).into());
    }
    openapi::check_inline(tool)?;
    check_references(journal, project, tool).await
}

/// Returns the refusal to replace what a user's worker has declared, which would keep that worker from starting again.
pub fn declared_by_worker(noun: &str, revisions: &Stream) -> Problem {
    let name = revisions.id().name();
    let detail = format!("a worker declared the {noun} {name}; delete it first, or choose another name");
    Problem::new(Code::NAME_TAKEN, detail)
}

/// Returns the warnings of a check. The declaration is stored by then, so a check that fails is one more warning.
pub async fn warnings_in_time(
    journal: &Journal,
    checking: impl Future<Output = everturn_journal::Result<Vec<Fault>>>,
) -> Vec<Fault> {
    let checked = in_time(journal, CHECKING_TIME, async { checking.await.map_err(Problem::from) }).await;
    checked.unwrap_or_else(|_| {
        vec![Fault::new(UNCHECKED, "It is stored, but its tools could not be checked in time.")]
    })
}

async fn server(Call { context, name, .. }: Call) -> Result<ServerReport> {
    let tool = context.existing::<Tools>(&name).await?.definition;
    if !tool.is_server() {
        return Err(
            Invalid::new("name", "names a tool that is not an MCP server or an `openapi` tool").into()
        );
    }
    Ok(server_report::ask(&context.journal, &Question { project: context.project, name, tool }).await)
}
