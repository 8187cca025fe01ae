use everturn_base::{Nothing, Recorded, Reducer, Skip, system::Removed};
use everturn_journal::Streams;
use serde::{Deserialize, Serialize};

use crate::{Effects, Processor, effects::Blocking};

/// Deletes what precedes each tombstone. One domain of an installation hosts it.
pub struct Purger;

/// The state of a processor that needs none.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stateless;

impl Reducer for Stateless {
    type Consumes = Removed;

    fn reduce(&mut self, _: &Recorded<Removed>) -> Result<(), Skip> {
        Ok(())
    }
}

impl Processor for Purger {
    const NAME: &'static str = "purger";
    const STREAMS: Streams = Streams::All;
    const ALL_HISTORY: bool = true;

    type State = Stateless;
    type Emits = Nothing;
    type Performs = ();

    fn on_event(&self, _: &Stateless, _: &Recorded<Removed>, effects: &mut Effects<Self>) {
        effects.blocking.push(Ok(Blocking::Purge));
    }
}
