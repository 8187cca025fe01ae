//! This processor pushes a notification to each device at most once, and later checks the receipt.

mod expo;

use std::time::Duration;

use everturn_devices_contract::{
    Notification, Sending, Stage,
    notification::{self, Addressing, Push, Raised, Receipt, ReceiptCheck, Ticket},
};
use everturn_sdk::{
    Attempt, Backoff, Event, Failure, Fault, Performs, Plan, Processor, Recovery, Streams, Terms, events,
};
use serde_json::Value;

use self::expo::Expo;
use crate::{
    DevicesSettings,
    outbound::{Outbound, permitted_url, unavailable},
};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(10 * 60) };

pub(crate) struct Pusher {
    outbound: Outbound,
    expo: Expo,
}

events! {
    pub(crate) enum Emitted { Addressing(Addressing), Push(Push), Check(ReceiptCheck) }
}

impl Processor for Pusher {
    const NAME: &'static str = "pusher";
    const STREAMS: Streams = Streams::Kind(notification::KIND);
    const BIRTH: Option<&'static str> = Some(Raised::TYPE);

    type State = Notification;
    type Emits = Emitted;
    type Performs = (Addressing, Push, ReceiptCheck);

    fn reconcile(&self, state: &Notification, plan: &mut Plan<Self>) {
        let Some((_, raised)) = &state.raised else { return };
        let expires_in_seconds = raised.expires_at.since(plan.now()).as_secs();
        if state.is_withdrawn {
            let pending = state.pushes.iter().filter(|(_, push)| push.stage == Stage::Pending);
            for (id, _) in pending {
                plan.cancel(*id);
            }
        } else if !state.has_begun && expires_in_seconds > 0 {
            plan.start(Addressing { expires_in_seconds });
        } else {
            for device in &state.unsent {
                plan.emit(Push { device: device.clone(), expires_in_seconds });
            }
        }
        if state.checking.is_none() {
            let now = plan.now();
            let open = state.pushes.iter().filter_map(|(id, push)| Some((*id, push.stage.next_check(now)?)));
            let (pushes, times): (Vec<_>, Vec<_>) = open.unzip();
            if times.into_iter().min().is_some_and(|time| plan.is_due(time)) {
                plan.start(ReceiptCheck { pushes });
            }
        }
    }
}

impl Performs<Addressing> for Pusher {
    fn terms(&self, request: &Addressing) -> Terms {
        let expires_in = Duration::from_secs(request.expires_in_seconds);
        Terms { expires_in, recovery: Recovery::Repeat, backoff: BACKOFF, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Addressing>) -> Result<Vec<String>, Failure> {
        let devices = self.outbound.devices(attempt.store(), attempt.stream().project())?;
        Ok(devices.registry().await.map_err(unavailable)?.state.recipients(raised(attempt)?.kind))
    }
}

/// Each request carries one message, because Expo refuses a request whose tokens belong to several apps.
impl Performs<Push> for Pusher {
    fn terms(&self, request: &Push) -> Terms {
        let expires_in = Duration::from_secs(request.expires_in_seconds);
        Terms { expires_in, recovery: Recovery::Uncertain, backoff: BACKOFF, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Push>) -> Result<Ticket, Failure> {
        let (project, device) = (attempt.stream().project(), &attempt.request.device);
        let devices = self.outbound.devices(attempt.store(), project)?;
        let gone = || Failure::permanent("device_gone", "the device was deleted or unregistered meanwhile");
        let (revision, token) = devices.token(device).await.map_err(unavailable)?.ok_or_else(gone)?;
        let message = expo::message(project, raised(attempt)?, token.expose());
        let ticket = self.call(attempt, expo::SEND, &message).await.and_then(|data| expo::ticket(&data));
        if let Err(Failure::Permanent(fault)) = &ticket
            && let Err(error) = self.handle_push_error(attempt, device, revision, fault).await
        {
            // The next push gets the same error, and tries again to clear the token.
            tracing::warn!(project, device, ?error, "a dead token was not cleared");
        }
        ticket.map(|id| Ticket { id, revision })
    }
}

impl Performs<ReceiptCheck> for Pusher {
    fn terms(&self, _: &ReceiptCheck) -> Terms {
        Terms { recovery: Recovery::Repeat, backoff: BACKOFF, max_failures: 3, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, ReceiptCheck>) -> Result<Vec<Receipt>, Failure> {
        let ticket_of = |push: &u64| match attempt.state.pushes.get(push)? {
            Sending { device, stage: Stage::Accepted { ticket, .. } } => Some((*push, device, ticket)),
            _ => None,
        };
        let open: Vec<_> = attempt.request.pushes.iter().filter_map(ticket_of).collect();
        let ids: Vec<_> = open.iter().map(|(_, _, ticket)| &ticket.id).collect();
        let data = self.call(attempt, expo::RECEIPTS, &serde_json::json!({"ids": ids})).await?;
        let mut receipts = Vec::new();
        for (push, device, ticket) in open {
            let Some(status) = expo::status(&data[&ticket.id]) else { continue };
            if let Err(fault) = &status {
                self.handle_push_error(attempt, device, ticket.revision, fault).await?;
            }
            receipts.push(Receipt { push, error: status.err() });
        }
        Ok(receipts)
    }
}

impl Pusher {
    pub fn new(settings: &DevicesSettings, outbound: Outbound) -> Self {
        Self { outbound, expo: Expo::new(settings) }
    }

    /// Calls Expo, and returns the response's `data`.
    async fn call<O: Sync>(
        &self,
        attempt: &Attempt<Self, O>,
        method: &str,
        body: &Value,
    ) -> Result<Value, Failure> {
        let url = permitted_url(attempt.store(), attempt.stream().project(), &self.expo.url(method)).await?;
        attempt.may_act().await;
        expo::data(&self.outbound.send(self.expo.request(url, body)).await?)
    }

    async fn handle_push_error<O: Sync>(
        &self,
        attempt: &Attempt<Self, O>,
        device: &str,
        revision: u64,
        fault: &Fault,
    ) -> Result<(), Failure> {
        let project = attempt.stream().project();
        tracing::warn!(project, device, code = fault.code, "a push failed");
        if fault.code != expo::NOT_REGISTERED {
            return Ok(());
        }
        self.outbound
            .devices(attempt.store(), project)?
            .unregister(device, revision)
            .await
            .map_err(unavailable)
    }
}

fn raised<O>(attempt: &Attempt<Pusher, O>) -> Result<&Raised, Failure> {
    let raised = attempt.state.raised.as_ref().map(|(_, raised)| raised);
    raised.ok_or_else(|| Failure::permanent("notification_not_found", "there is no notification to send"))
}
