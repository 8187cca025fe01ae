//! This module writes a review's check run, whose `external_id` holds the marker.

use everturn_sdk::Failure;
use serde::Deserialize;
use serde_json::json;

use super::{
    comment::Created,
    write::{Existing, Writer},
};
use crate::events::{Version, Written};

#[derive(Deserialize)]
struct Page {
    check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
struct CheckRun {
    id: u64,
    external_id: Option<String>,
    app: Option<App>,
}

#[derive(Deserialize)]
struct App {
    slug: String,
}

impl Writer<'_> {
    pub async fn find_check(&self) -> Result<Option<Existing>, Failure> {
        let mut found = None;
        let ours = |run: CheckRun| {
            run.app.filter(|app| app.slug == self.name())?;
            Some((run.id, self.marker.version_in(&run.external_id?)?))
        };
        let take = |page: Page| {
            found = page.check_runs.into_iter().find_map(ours);
            found.is_none()
        };
        let runs = self.address.call(format!("/commits/{}/check-runs", self.commit()));
        self.api.pages(runs.query("filter=all"), take).await?;
        Ok(found)
    }

    pub async fn write_check(&self) -> Result<Written, Failure> {
        let (version, newer_head) = (self.content.version, self.newer_head().await?);
        // The conclusion is never `success`, because a model's answer says nothing about the code. Only
        // GitHub may set `stale`.
        let (title, conclusion) = match version {
            Version::Notice(_) => ("Reviewing", None),
            Version::Fallback => ("No review", Some("cancelled")),
            _ if newer_head.is_some() => ("Stale: the pull request has a newer commit", Some("skipped")),
            Version::Silence | Version::Reply => ("Reviewed", Some("neutral")),
        };
        let mut run = json!({
            "name": self.name(),
            "external_id": self.marker.line(version),
            "status": if conclusion.is_some() { "completed" } else { "in_progress" },
            "output": {"title": title, "summary": self.text(newer_head.as_deref(), str::len)},
        });
        if let Some(conclusion) = conclusion {
            run["conclusion"] = conclusion.into();
        }
        let write = match self.owed.id {
            Some(id) => self.address.call(format!("/check-runs/{id}")).patch(run),
            None => {
                run["head_sha"] = self.commit().into();
                self.address.call("/check-runs").post(run)
            }
        };
        Ok(self.shown(Some(self.api.json::<Created>(&write).await?.id)))
    }

    fn commit(&self) -> &str {
        self.owed.response.reviewed.as_deref().unwrap_or_default()
    }
}
