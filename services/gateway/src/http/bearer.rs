//! Finding the stored token that a bearer token stands for.

use std::sync::Arc;

use everturn_base::{EventSet, StoredEvent, StreamId};
use everturn_contracts::project;
use everturn_journal::Stream;
use everturn_projects_contract::token::{self, Token};
use sha2::{Digest, Sha256};

use crate::http::problem::Result;

/// Every token begins with this, so that people and secret scanners can recognise one.
pub(crate) const PREFIX: &str = "everturn";

/// Returns the stream that would hold a token with this text.
pub(crate) fn locate(text: &str) -> Option<StreamId> {
    let [PREFIX, project, id, _secret] = text.split('.').collect::<Vec<_>>()[..] else { return None };
    project::check_name(project).and_then(|()| token::stream(project, id)).ok()
}

pub(crate) fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// Returns the token and the event that issued it. It asks the broker each time, so a revocation takes effect everywhere at
/// once.
pub(crate) async fn read(stream: &Stream) -> Result<Option<(Token, Arc<StoredEvent>)>> {
    stream.refresh().await?;
    Ok(stream.event_at(1).await?.and_then(|event| Some((Token::decode(&event)?.ok()?, event))))
}
