//! What the domain and a waiting claim do with a lease, apart from its holder.

use everturn_base::Author;
use everturn_contracts::work::DOMAIN;
use everturn_descriptor::api::Result;
use everturn_journal::{Journal, Stream};

use crate::{
    LeaseId,
    commit::{Draft, decide_as, view},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Live,
    /// The lease holds, and its worker should stop.
    Cancelled,
    Ended,
}

fn domain() -> Author {
    Author::Service(DOMAIN.to_owned())
}

/// Reads afresh whether a lease holds.
pub async fn standing(journal: &Journal, id: &LeaseId) -> Result<Standing> {
    let stream = journal.stream(&id.stream);
    stream.refresh().await?;
    Ok(match view(&stream).await?.state.leases().into_iter().find(|held| id.names(&held.lease)) {
        Some(held) if held.is_cancelled => Standing::Cancelled,
        Some(_) => Standing::Live,
        None => Standing::Ended,
    })
}

/// Ends a lease whose worker was not heard from, unless it has ended already.
pub async fn lapse(stream: &Stream, id: &LeaseId) -> Result<()> {
    let rule = |draft: &mut Draft| {
        let written = draft.board.held_by(id).map(|work| draft.board.lapse(work));
        draft.add_all(written.unwrap_or_default())
    };
    decide_as(domain(), stream, None, rule).await
}

/// Closes the live model steps of cancelled turns. Every decision does that first, so this one adds nothing.
pub async fn close_cancelled_steps(stream: &Stream) -> Result<()> {
    decide_as(domain(), stream, None, |_| Ok(())).await
}
