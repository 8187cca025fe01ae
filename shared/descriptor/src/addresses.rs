//! Keeps the addresses that a project declares away from the operator's private network.
//!
//! [`check_declared`] refuses what can be seen to be private when it is declared. That is only a courtesy, since a
//! name can resolve to anything, so each request must also go through [`guarded`] or obey [`reach_of`].

use std::{sync::Arc, time::Duration};

use everturn_http::{Body, Client, Reach, Request, Response, SendError, Transport, Url};
use everturn_journal::Journal;

use crate::{
    api::{self, Code, Problem, RaisedBy},
    project_limits,
};

/// Returns the addresses that a project may reach now.
pub async fn reach_of(journal: &Journal, project: &str) -> everturn_journal::Result<Reach> {
    let is_allowed = project_limits(journal, project).await?.allows_private_addresses(project);
    Ok(if is_allowed { Reach::Any } else { Reach::PublicOnly })
}

/// Refuses the URL in `field` if it is plainly private, and the project may not declare such an address.
pub async fn check_declared(journal: &Journal, project: &str, field: &str, url: &str) -> api::Result<()> {
    let is_private = Url::parse(url).is_ok_and(|url| is_plainly_private(&url));
    if !is_private || reach_of(journal, project).await? == Reach::Any {
        return Ok(());
    }
    let met = format!("{field} is a private address, and this project may declare only public ones");
    Err(Problem::over_limit(Code::NOT_ALLOWED, "limits.private_addresses", RaisedBy::Root, met).field(field))
}

fn is_plainly_private(url: &Url) -> bool {
    let last_label = url.domain().and_then(|name| name.trim_end_matches('.').rsplit('.').next());
    last_label.is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
        || Reach::PublicOnly.check_url(url).is_err()
}

/// Returns a client for the addresses that a project has declared. It reads the project's limit for each request,
/// so it may be kept for long.
pub fn guarded(client: &Client, journal: &Journal, project: &str) -> Client {
    Client::new(Arc::new(Guard {
        client: client.clone(),
        journal: journal.clone(),
        project: project.to_owned(),
    }))
}

struct Guard {
    client: Client,
    journal: Journal,
    project: String,
}

#[async_trait::async_trait]
impl Transport for Guard {
    async fn send(&self, mut request: Request) -> Result<Response<Body>, SendError> {
        let unread = |error| SendError::NotSent(format!("the project's limits cannot be read: {error}"));
        request.reach = request.reach.and(reach_of(&self.journal, &self.project).await.map_err(unread)?);
        // The client around this transport applies the caller's limit of time.
        self.client.open(request, Duration::MAX).await
    }
}
