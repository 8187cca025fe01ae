//! Shows what the channels' workers have reported of each connection.

use anyhow::Context;
use everturn_contracts::connection::{self, Problem};
use everturn_descriptor::hooks::{CheckedConnection, check_connections};
use everturn_journal::Journal;
use reqwest::Method;

use super::{Finding, PATIENCE, Status};
use crate::fleet::Source;

const CHECK: &str = "connections";

pub(super) async fn examine(source: &Source) -> Vec<Finding> {
    let direct = async |journal: &Journal| Ok(check_connections(journal).await?);
    let asked = tokio::time::timeout(PATIENCE, source.ask(Method::GET, "checkup/connections", direct)).await;
    match asked.context("no answer came").flatten() {
        Ok(connections) => judge(&connections),
        Err(error) => {
            let action = "read each project's connections, which show their status";
            vec![Finding::new(CHECK, Status::Unknown, format!("{error:#}"), action)]
        }
    }
}

fn judge(connections: &[CheckedConnection]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for CheckedConnection { project, name, report } in connections {
        for (activity, Problem { status, message, since, .. }) in &report.problems {
            let status =
                if *status == connection::Status::Failing { Status::Failed } else { Status::Warning };
            let detail = format!("{name} in the project {project}, {activity}, since {since}: {message}");
            findings.push(Finding::new(
                CHECK,
                status,
                detail,
                "check its settings, its credentials and its account with the vendor",
            ));
        }
    }
    if findings.is_empty() && !connections.is_empty() {
        let working = connections.iter().filter(|it| it.report.status == connection::Status::Ok).count();
        let unused = connections.len() - working;
        findings.push(Finding::ok(CHECK, format!("working: {working}; not used yet: {unused}")));
    }
    findings
}
