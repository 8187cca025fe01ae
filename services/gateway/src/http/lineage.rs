//! Finds out whether one of the tokens that led to a token has been revoked. A token names them all, so a revocation
//! is one write however many tokens it ends.

use std::pin::pin;

use everturn_journal::{Journal, Stream};
use everturn_projects_contract::token::{self, Token};
use futures::{TryStreamExt, future::try_join_all, stream::select_all};

use crate::http::{problem::Result, store::gateway};

/// Returns whether a token's stream shows a revocation. The projects domain also removes a token, once it has expired,
/// but only a gateway revokes one.
pub(crate) async fn is_revoked(stream: &Stream) -> Result<bool> {
    let head = stream.head().await?;
    let tombstone = stream.event_at(head.incarnation).await?;
    // An export leaves out removed streams, so an issuer of which nothing is stored may have been revoked.
    Ok(head.offset == 0 || tombstone.is_some_and(|tombstone| tombstone.author == gateway()))
}

/// Returns whether any of a token's issuers is revoked. Call it after reading the token itself: one server announces
/// a revocation before it answers any later read, so the issuers then need no read of their own. A cluster does not
/// promise that order.
pub(crate) async fn has_revoked_issuer(journal: &Journal, project: &str, token: &Token) -> Result<bool> {
    let checks = Vec::from_iter(token.issuers.iter().map(|id| is_issuer_revoked(journal, project, id)));
    Ok(try_join_all(checks).await?.contains(&true))
}

async fn is_issuer_revoked(journal: &Journal, project: &str, id: &str) -> Result<bool> {
    let id = token::stream(project, id)?;
    if !journal.server().is_clustered {
        return is_revoked(&journal.cached_stream::<Token>(&id).await?).await;
    }
    let stream = journal.stream(&id);
    stream.refresh().await?;
    is_revoked(&stream).await
}

/// Waits until one of a token's issuers is revoked.
pub(crate) async fn issuer_revoked(journal: &Journal, project: &str, token: &Token) -> Result<()> {
    let mut followed = Vec::new();
    for id in &token.issuers {
        // The first event is the one that issued it.
        followed.push(Box::pin(journal.stream(&token::stream(project, id)?).follow(1)));
    }
    let mut events = pin!(select_all(followed));
    while let Some(event) = events.try_next().await? {
        if event.author == gateway() {
            return Ok(());
        }
    }
    std::future::pending().await
}
