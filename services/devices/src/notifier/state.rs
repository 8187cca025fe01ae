//! What a conversation's calls have to tell people.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use everturn_base::{Timestamp, limits};
use everturn_capabilities::host;
use everturn_contracts::{
    calls::{CallEvent, Gate, HostEvent, Target, ToolCall},
    notification::{DOMAIN, Kind},
};
use everturn_processor::{Outcome, Recorded, Reducer, Skip};
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub host: host::State,
    /// What the last event raised, and the call that it is about.
    pub just_raised: Option<(Kind, u64, ToolCall)>,
    pub just_withdrawn: Vec<(Kind, u64)>,
    /// The open calls to `notify` that are past the hour's limit.
    pub too_many: BTreeSet<u64>,
    /// The calls that a person has been asked about, and has not answered.
    asked: BTreeSet<u64>,
    /// When `notify` was called in the last hour.
    recent: VecDeque<Timestamp>,
}

pub(super) fn is_notify(call: &ToolCall) -> bool {
    matches!(&call.target, Target::Function { domain, .. } if domain == DOMAIN)
}

impl Reducer for State {
    type Consumes = host::Event;

    fn reduce(&mut self, recorded: &Recorded<host::Event>) -> Result<(), Skip> {
        (self.just_raised, self.just_withdrawn) = (None, Vec::new());
        if let host::Event::Call(HostEvent::Call(event)) = &recorded.event {
            self.notice(event.call(recorded.offset), recorded.time, event);
        }
        self.host.reduce(recorded)?;
        let answered = Vec::from_iter(self.asked.iter().copied().filter(|call| !self.waits(*call)));
        for call in answered {
            self.asked.remove(&call);
            self.just_withdrawn.push((Kind::Approval, call));
        }
        Ok(())
    }
}

impl State {
    /// Before the event is applied, while a call that it ends is still open.
    fn notice(&mut self, id: u64, time: Timestamp, event: &CallEvent) {
        let request = self.host.calls.open.get(&id).map(|call| call.request.clone());
        let mut kind = None;
        match event {
            CallEvent::Requested(call) if is_notify(call) => self.count(id, time),
            CallEvent::Asked(_) if self.waits(id) && self.asked.insert(id) => kind = Some(Kind::Approval),
            CallEvent::Settled(settled) => {
                self.too_many.remove(&id);
                kind = match (&settled.outcome, request.as_ref().is_some_and(is_notify)) {
                    (Outcome::Succeeded(_), true) => Some(Kind::Message),
                    (Outcome::Uncertain(_), _) => Some(Kind::Uncertain),
                    _ => None,
                };
            }
            CallEvent::Resolved(_) if self.host.calls.uncertain.contains_key(&id) => {
                self.just_withdrawn.push((Kind::Uncertain, id));
            }
            _ => {}
        }
        self.just_raised = kind.zip(request).map(|(kind, request)| (kind, id, request));
    }

    fn waits(&self, id: u64) -> bool {
        let call = self.host.calls.open.get(&id);
        call.is_some_and(|call| matches!(call.gate, Gate::Pending { .. }) && !call.is_abandoned)
    }

    fn count(&mut self, id: u64, time: Timestamp) {
        self.recent.retain(|earlier| time.since(*earlier) < HOUR);
        if self.recent.len() < limits::NOTIFICATIONS_PER_HOUR {
            self.recent.push_back(time);
        } else {
            self.too_many.insert(id);
        }
    }
}
