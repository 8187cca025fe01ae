//! Lets other processes inspect a processor's contract, and its state at any offset.

use std::panic::AssertUnwindSafe;

use everturn_base::{EventSet, Offset, Payload, Reducer, declared::EventType, limits};
use everturn_fleet::{Contract, KnownEvent, StateAnswer, StateQuestion};
use everturn_journal::{Error, Folded, Journal, Result, Stream, Streams};
use futures::FutureExt;
use schemars::SchemaGenerator;
use serde::{Deserialize, Serialize};

use crate::{
    Consumed, Processor,
    obligations::Kinds,
    runner::{checkpoint_name, describe_panic},
};

/// A fold of this many events is saved, so that following a long stream does not repeat it.
const TAIL_WORTH_SAVING: u64 = 64;

pub(crate) fn contract<P: Processor>(domain: &str, kinds: &Kinds<P>) -> Contract {
    let streams = match P::STREAMS {
        Streams::All => Vec::new(),
        Streams::Kind(kind) => vec![kind.to_owned()],
        Streams::Under(kind, channel) => vec![kind.to_owned(), channel.to_owned()],
    };
    let types = [Consumed::<P>::types(), P::Emits::types(), kinds.types()].concat();
    let events = types.iter().map(|event| (event.name.to_owned(), known(event))).collect();
    Contract { domain: domain.to_owned(), name: P::NAME.to_owned(), streams, events, ..Contract::default() }
}

fn known(event: &EventType) -> KnownEvent {
    if !event.is_public {
        return KnownEvent::Private;
    }
    let mut generator = SchemaGenerator::default();
    let mut schema = (event.payload)(&mut generator);
    schema.insert("$defs".to_owned(), generator.take_definitions(true).into());
    KnownEvent::Public(schema.to_value())
}

/// Returns a stream's state at an offset. It needs no ownership, and runs no hook.
pub(crate) async fn state<P: Processor>(
    journal: Journal,
    domain: String,
    asked: StateQuestion,
) -> StateAnswer {
    let stream = journal.stream(&asked.stream);
    let answering = async {
        let folded = fold::<P>(&stream, &checkpoint_name::<P>(&domain), asked.offset).await?;
        Ok(match Payload::new(&folded.state) {
            _ if folded.position() > asked.offset => StateAnswer::Removed,
            Ok(state) if state.json().len() <= limits::STATE_BYTES => {
                StateAnswer::State(state, P::State::VERSION)
            }
            Ok(_) => StateAnswer::Failed(format!("the state is larger than {} bytes", limits::STATE_BYTES)),
            Err(error) => StateAnswer::Failed(format!("the state is not JSON: {error}")),
        })
    };
    match AssertUnwindSafe(answering).catch_unwind().await {
        Ok(Ok(answer)) => answer,
        Ok(Err(Error::Unavailable(cause))) => StateAnswer::Unavailable(cause),
        Ok(Err(error)) => StateAnswer::Failed(error.to_string()),
        Err(panic) => StateAnswer::Failed(format!("the reducer panicked: {}", describe_panic(panic))),
    }
}

/// The part of the runner's checkpoint that is the reducer's.
#[derive(Default, Serialize, Deserialize)]
struct Saved<R> {
    folded: Folded<R>,
}

/// Folds a stream up to `offset`. It passes that offset only if it meets a tombstone.
async fn fold<P: Processor>(stream: &Stream, runners: &str, offset: Offset) -> Result<Folded<P::State>> {
    let (head, own) = (stream.refresh().await?, format!("{runners}/asked"));
    if head.position() < offset {
        return Err(Error::Unavailable("the broker's replicas are behind".to_owned()));
    }
    let mut saved = Saved::<P::State>::default();
    for name in [runners, &own].into_iter().filter(|_| offset.get() >= TAIL_WORTH_SAVING) {
        let found: Option<Saved<_>> = stream.load_checkpoint(name, P::State::VERSION).await?;
        let is_closer = |found: &Saved<_>| {
            (saved.folded.position().max(head.incarnation().tombstone())..=offset)
                .contains(&found.folded.position())
        };
        saved = found.filter(is_closer).unwrap_or(saved);
    }
    let (start, folded) = (saved.folded.position(), &mut saved.folded);
    while folded.position() < offset {
        let wanted = offset.since(folded.position()).min(limits::PAGE_ITEMS as u64);
        for event in stream.read(folded.offset, wanted as usize).await? {
            folded.apply(stream.id(), &event);
        }
        // A long stream must not keep the thread from the worker's real work.
        tokio::task::yield_now().await;
    }
    if folded.position() >= start + TAIL_WORTH_SAVING
        && let Err(error) =
            stream.save_checkpoint(&own, P::State::VERSION, saved.folded.incarnation, &saved).await
    {
        tracing::debug!(stream = %stream.id(), %error, "a checkpoint was not saved");
    }
    Ok(saved.folded)
}
