//! This state tracks what people must be told about a conversation's calls.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use everturn_contracts::calls::{CallEvent, Gate, HostEvent, OpenCall, ToolCall};
use everturn_devices_contract::limits;
use everturn_devices_contract::notification::{DOMAIN, Kind};
use everturn_sdk::{Outcome, Recorded, Reducer, Skip, Timestamp, host};
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    host: host::State,
    /// The last event raised a notification of this kind about this call.
    pub just_raised: Option<(Kind, u64, OpenCall)>,
    pub just_withdrawn: Vec<(Kind, u64)>,
    /// These open calls to `notify` exceed the hourly limit.
    pub too_many: BTreeSet<u64>,
    /// A person has been asked about these calls, and has not answered yet.
    asked: BTreeSet<u64>,
    /// These are the times at which `notify` was called in the last hour.
    recent: VecDeque<Timestamp>,
}

fn is_notify(call: &ToolCall) -> bool {
    host::is_hosted_by(call, DOMAIN)
}

impl AsRef<host::State> for State {
    fn as_ref(&self) -> &host::State {
        &self.host
    }
}

impl Reducer for State {
    const VERSION: u32 = 2;

    type Consumes = host::Event;

    fn reduce(&mut self, recorded: &Recorded<host::Event>) -> Result<(), Skip> {
        (self.just_raised, self.just_withdrawn) = (None, Vec::new());
        if let host::Event::Call(HostEvent::Call(event)) = &recorded.event {
            self.observe(event.call(recorded.offset), recorded.time, event);
        }
        let before = self.questions();
        self.host.reduce(recorded)?;
        let after = self.questions();
        self.just_withdrawn
            .extend(before.difference(&after).map(|(_, question)| (Kind::Question, *question)));
        if let Some((id, _)) = after.difference(&before).next() {
            self.just_raised = self.host.calls.open.get(id).map(|call| (Kind::Question, *id, call.clone()));
        }
        let answered = Vec::from_iter(self.asked.iter().copied().filter(|call| !self.waits(*call)));
        for call in answered {
            self.asked.remove(&call);
            self.just_withdrawn.push((Kind::Approval, call));
        }
        Ok(())
    }
}

impl State {
    /// Notes what the event raises or withdraws. It must run before the event is applied, while a call that
    /// the event ends is still open.
    fn observe(&mut self, id: u64, time: Timestamp, event: &CallEvent) {
        let open = self.host.calls.open.get(&id).cloned();
        let mut kind = None;
        match event {
            CallEvent::Requested(call) if is_notify(call) => self.count(id, time),
            CallEvent::Asked(_) if self.waits(id) && self.asked.insert(id) => kind = Some(Kind::Approval),
            CallEvent::Settled(settled) => {
                self.too_many.remove(&id);
                kind = match (&settled.outcome, open.as_ref().is_some_and(|call| is_notify(&call.request))) {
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
        self.just_raised = kind.zip(open).map(|(kind, call)| (kind, id, call));
    }

    /// Returns the open questions, each as its call's id and its own.
    fn questions(&self) -> BTreeSet<(u64, u64)> {
        self.host.calls.questions().map(|(call, question, _)| (call, question)).collect()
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
