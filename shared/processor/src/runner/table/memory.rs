//! Keeps a stream from getting an actor until there is memory to load it.

use std::sync::Arc;

use everturn_base::{Resident, Task};

use super::StreamTable;
use crate::runner::{footprint::new_stream_bytes, partition::Key};

/// How far a stream that has no actor yet has got with its request for memory.
#[derive(Default)]
pub(crate) enum Admission {
    #[default]
    Unasked,
    /// The commit that woke the stream is its only one, so there is nothing to load.
    New {
        event_bytes: u64,
    },
    Awaited {
        _task: Task,
        _counted: Arc<()>,
    },
    Granted(Resident),
}

impl StreamTable {
    /// Returns the memory for a stream's actor. If there is none now, the stream waits for it without a place among
    /// the worker's streams, and then joins their queue again.
    pub(super) fn memory_for(
        self: &Arc<Self>,
        number: u32,
        key: &Key,
        admission: &mut Admission,
    ) -> Option<Resident> {
        let budget = self.journal.host().budget();
        let bytes = match std::mem::take(admission) {
            Admission::Granted(memory) => return Some(memory),
            Admission::New { event_bytes } => new_stream_bytes(event_bytes).min(budget.load_bytes()),
            Admission::Unasked | Admission::Awaited { .. } => budget.load_bytes(),
        };
        let memory = budget.try_admit(key.1.project(), bytes);
        if memory.is_none() {
            let task = self.journal.host().spawn(self.clone().await_memory(number, key.clone()));
            *admission = Admission::Awaited { _task: task, _counted: self.awaiting_memory.clone() };
        }
        memory
    }

    async fn await_memory(self: Arc<Self>, number: u32, key: Key) {
        let budget = self.journal.host().budget();
        let memory = budget.admit(key.1.project(), budget.load_bytes()).await;
        let state = &mut *self.state.lock();
        let awake = state.partitions.get_mut(&number).and_then(|partition| partition.awake.get_mut(&key));
        if let Some(awake) = awake.filter(|awake| matches!(awake.admission, Admission::Awaited { .. })) {
            awake.admission = Admission::Granted(memory);
            state.room.wait(number, &key);
            self.admit(state);
        }
    }

    /// Returns how many streams wait for memory.
    pub(super) fn streams_awaiting_memory(&self) -> usize {
        Arc::strong_count(&self.awaiting_memory) - 1
    }
}
