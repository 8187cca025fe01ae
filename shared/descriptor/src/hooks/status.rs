//! A connection's status. Its domain reports what it meets, and the API and `everturn doctor` show that.

use std::collections::BTreeMap;

use everturn_base::obligation::Fault;
use everturn_contracts::connection::{Connection, Problem, Status, StatusChanged, status_stream};
use everturn_journal::{Append, Journal, NewEvent, Outcome, Result, Stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    hooks::{Connected, connections::author},
    names::{all_names, all_projects},
};

/// The activity of reading what people write, such as a socket, a poll or a mailbox's session.
pub const RECEIVING: &str = "receiving";
/// The activity of calling the vendor, to reply or otherwise.
pub const SENDING: &str = "sending";

/// How one activity of a connection has just gone. A fault must hold no credential and nobody's words.
#[derive(Clone, Copy, Debug)]
pub enum Health<'a> {
    Working,
    Warning(&'a Fault),
    Failing(&'a Fault),
}

/// The status of one revision of a connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatusReport {
    /// The worst that its domain has met since the connection last changed, and that has not passed.
    #[schema(read_only, required = false)]
    pub status: Status,
    /// What is wrong, by activity, such as `receiving` or `sending`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(read_only)]
    pub problems: BTreeMap<String, Problem>,
}

/// A connection of any project, with its status.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckedConnection {
    pub project: String,
    pub name: String,
    #[serde(flatten)]
    pub report: StatusReport,
}

/// Records how an activity has gone. It costs one read, and writes only if the activity's status or code has changed.
/// An error is only logged, because the caller's work matters more and the next report makes up for it.
pub async fn report_status(journal: &Journal, connected: &Connected, activity: &str, health: Health<'_>) {
    if let Err(error) = record(journal, connected, activity, health).await {
        tracing::warn!(connection = connected.name, %error, "a connection's status was not recorded");
    }
}

async fn record(journal: &Journal, connected: &Connected, activity: &str, health: Health<'_>) -> Result<()> {
    let Connected { project, name, connection: Connection { seal, .. }, .. } = connected;
    let stream = journal.stream(&status_stream(project, name)?);
    let problem = |status, Fault { code, message }: &Fault| Problem {
        status,
        code: code.clone(),
        message: message.clone(),
        since: journal.host().now(),
    };
    let problem = match health {
        Health::Working => None,
        Health::Warning(fault) => Some(problem(Status::Warning, fault)),
        Health::Failing(fault) => Some(problem(Status::Failing, fault)),
    };
    let gist = |problem: Option<&Problem>| problem.map(|problem| (problem.status, problem.code.clone()));
    loop {
        let (head, known) = latest(&stream, seal).await?;
        if known.as_ref().is_some_and(|known| gist(known.get(activity)) == gist(problem.as_ref())) {
            return Ok(());
        }
        // Work that began under an earlier revision must not wipe out the status of the current one.
        let revisions = journal.definition::<Connection>(project, name)?;
        revisions.refresh().await?;
        if revisions.latest_revision::<Connection>().await?.is_none_or(|it| it.definition.seal != *seal) {
            return Ok(());
        }
        let mut problems = known.unwrap_or_default();
        problems.remove(activity);
        problems.extend(problem.clone().map(|problem| (activity.to_owned(), problem)));
        let events = [NewEvent::new(author(), &StatusChanged { seal: seal.clone(), problems })?];
        let append = Append { expect_offset: Some(head), ..Append::of(events) };
        if !matches!(stream.append(append).await?, Outcome::Moved { .. }) {
            return Ok(());
        }
    }
}

/// Returns the stream's last offset, and the problems of the revision with this seal if it has been reported on.
async fn latest(stream: &Stream, seal: &str) -> Result<(u64, Option<BTreeMap<String, Problem>>)> {
    let head = stream.refresh().await?.offset;
    let event = if head == 0 { None } else { stream.event_at(head).await? };
    let changed = event.and_then(|event| event.payload.decode::<StatusChanged>().ok());
    Ok((head, changed.filter(|changed| changed.seal == seal).map(|changed| changed.problems)))
}

/// Returns the status of this revision of a connection.
pub async fn read_status(
    journal: &Journal,
    project: &str,
    name: &str,
    connection: &Connection,
) -> Result<StatusReport> {
    let (_, problems) = latest(&journal.stream(&status_stream(project, name)?), &connection.seal).await?;
    Ok(problems.map_or_else(StatusReport::default, |problems| {
        let status = problems.values().map(|problem| problem.status).max().unwrap_or(Status::Ok);
        StatusReport { status, problems }
    }))
}

/// Returns the status of every connection of every project.
pub async fn check_connections(journal: &Journal) -> Result<Vec<CheckedConnection>> {
    let mut checked = Vec::new();
    for project in all_projects(journal).await? {
        for name in all_names::<Connection>(journal, &project).await? {
            let revisions = journal.definition::<Connection>(&project, &name)?;
            revisions.refresh().await?;
            if let Some(revision) = revisions.latest_revision::<Connection>().await? {
                let report = read_status(journal, &project, &name, &revision.definition).await?;
                checked.push(CheckedConnection { project: project.clone(), name, report });
            }
        }
    }
    Ok(checked)
}
