//! Appending messages, together with the binding of the conversation to their principal.

use everturn_base::Event;
use everturn_contracts::conversation::{Created, PrincipalSet};
use everturn_conversation::binding::{Binding, Speaker};
use everturn_journal::{Append, Folded, NewEvent, Outcome, Stream};

use super::user_lists::Listing;
use crate::http::{
    caller::Caller,
    problem::Result,
    store::{append_work, gateway},
};

/// Where the binding goes in an append. It follows the event that creates the conversation, which comes first in every
/// append that holds a message.
const BINDING_INDEX: usize = 1;

/// Like [`append_work`], for the event that creates a conversation followed by events that include messages. If they
/// bind the conversation to a principal, that is stored in the same commit. The outcome covers only the caller's
/// events.
///
/// It trusts what this gateway already knows of the stream, and makes the append conditional on that, so a message
/// costs no read.
pub(super) async fn append_messages(
    caller: &Caller,
    stream: &Stream,
    append: Append,
    speakers: &[Speaker],
    bytes: usize,
    admitted: Result<()>,
) -> Result<Outcome> {
    if (speakers.is_empty() && !caller.is_confined()) || admitted.is_err() {
        return append_work(stream, append, bytes, admitted).await;
    }
    let is_birth = append.events.first().is_some_and(|event| event.event_type == Created::TYPE);
    let mut is_fresh = false;
    loop {
        let folded = Binding::of(stream).await?;
        caller.check_owner(stream.id(), &folded)?;
        let Folded { offset, incarnation, state } = folded;
        let is_as_expected = append.expect_offset.is_none_or(|expected| expected == offset)
            && append.incarnation.is_none_or(|expected| expected == incarnation);
        let binding = match state.admit(speakers) {
            // A conversation that a confined token creates is its tenant's or user's, even if no message names a user.
            Ok(None) if is_as_expected && is_birth && state.principal().is_none() => {
                caller.default_principal().map(|principal| PrincipalSet { principal })
            }
            Ok(binding) if is_as_expected => binding,
            _ if !std::mem::replace(&mut is_fresh, true) => {
                stream.refresh().await?;
                continue;
            }
            Err(refusal) => return append_work(stream, append, bytes, Err(refusal.into())).await,
            // The caller's own condition has failed, so only a repeat can succeed. No stream is ever at `u64::MAX`, so
            // this only looks up the keys.
            Ok(_) => {
                return append_work(
                    stream,
                    Append { expect_offset: Some(u64::MAX), ..append },
                    bytes,
                    Ok(()),
                )
                .await;
            }
        };
        let mut decision = Append { incarnation: Some(incarnation), ..append.clone() };
        if let Some(binding) = &binding {
            decision.events.insert(BINDING_INDEX, NewEvent::new(gateway(), binding)?);
            decision.expect_offset = Some(offset);
        }
        let writing = append_work(stream, decision, bytes, Ok(()));
        let outcome = match &binding {
            Some(PrincipalSet { principal }) => {
                let is_by_user = caller.user().is_some();
                let listing = Listing { conversation: stream, incarnation, principal, is_by_user };
                Box::pin(listing.around(writing)).await?
            }
            None => writing.await?,
        };
        return Ok(match outcome {
            Outcome::Moved { .. } if append.expect_offset.is_none() => continue,
            Outcome::Removed if append.incarnation.is_none() => continue,
            Outcome::Committed(mut offsets) if binding.is_some() => {
                offsets.remove(BINDING_INDEX);
                Outcome::Committed(offsets)
            }
            Outcome::Conflict { index, winner } if binding.is_some() && index > BINDING_INDEX => {
                Outcome::Conflict { index: index - 1, winner }
            }
            outcome => outcome,
        });
    }
}
