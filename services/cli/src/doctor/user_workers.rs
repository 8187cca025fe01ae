//! Checks that users' workers take the work that is theirs.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use everturn_base::Host;
use everturn_workers_contract::{
    protocol::WorkKind,
    survey::{Surveys, Unclaimed},
};

use super::{Finding, PATIENCE, Status};
use crate::fleet::Source;

const CHECK: &str = "user workers";
/// Work that has waited this long for a free slot is more than a burst.
const LONG_WAIT: Duration = Duration::from_secs(60);

pub(super) async fn examine(source: &Source) -> Vec<Finding> {
    match tokio::time::timeout(PATIENCE, source.user_workers()).await.context("no answer came").flatten() {
        Ok(surveys) => judge(&surveys),
        Err(error) => {
            vec![Finding::new(CHECK, Status::Unknown, format!("{error:#}"), "run `everturn fleet`")]
        }
    }
}

fn judge(surveys: &Surveys) -> Vec<Finding> {
    let workers = || surveys.projects.values().flat_map(|survey| &survey.workers);
    let (count, builds) =
        (workers().count(), BTreeSet::from_iter(workers().map(|it| &it.profile.build)).len());
    if count > 0 && !surveys.is_dispatching {
        let detail = format!("workers that get no work because the domain workers is not running: {count}");
        return vec![Finding::new(CHECK, Status::Failed, detail, "start `everturn-workers`")];
    }
    let mut findings = Vec::new();
    for (project, survey) in &surveys.projects {
        findings.extend(survey.unclaimed.iter().filter_map(|work| backlog(project, work)));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(CHECK, format!("connected: {count}; builds: {builds}")));
    }
    findings
}

fn backlog(project: &str, work: &Unclaimed) -> Option<Finding> {
    let what = match work.kind {
        WorkKind::Turn => format!("turns of the agent {} in the project {project}", work.name),
        WorkKind::Call => format!("calls to the tool {} in the project {project}", work.name),
    };
    if work.unserved > 0 {
        let detail = format!("{what} that no worker serves: {}", work.unserved);
        let action = "start a worker for it; a turn that waits with `step_changed` needs another build";
        Some(Finding::new(CHECK, Status::Failed, detail, action))
    } else if Host::system().now().since(work.oldest_at) > LONG_WAIT {
        let detail = format!("{what} that wait for a free slot, since {}: {}", work.oldest_at, work.count);
        Some(Finding::new(CHECK, Status::Warning, detail, "start more workers, or give each more slots"))
    } else {
        None
    }
}
