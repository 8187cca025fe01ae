//! The state of one notification: which devices should get it, and what happened to each push.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::{
    Recorded, Reducer, Skip, Timestamp, events,
    obligation::{Fault, Outcome, Settled},
};
use serde::{Deserialize, Serialize};

use crate::notification::{Addressing, Push, Raised, Receipt, ReceiptCheck, Ticket, Withdrawn};

/// Expo advises this wait before asking for a receipt, and forgets one after a day.
const RECEIPT_WAIT: Duration = Duration::from_secs(15 * 60);
const RECEIPT_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

events! {
    pub enum NotificationEvent {
        Raised(Raised),
        Withdrawn(Withdrawn),
        Addressing(Addressing),
        Addressed(Settled<Addressing>),
        Push(Push),
        Pushed(Settled<Push>),
        Check(ReceiptCheck),
        Checked(Settled<ReceiptCheck>),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notification {
    pub raised: Option<(Timestamp, Raised)>,
    pub is_withdrawn: bool,
    pub has_begun: bool,
    /// The devices for which no push has been requested yet.
    pub unsent: Vec<String>,
    pub pushes: BTreeMap<u64, Sending>,
    /// The pushes that an open check is asking about.
    pub checking: Option<Vec<u64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sending {
    pub device: String,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Pending,
    /// Expo has accepted the push, and has given no receipt yet.
    Accepted {
        ticket: Ticket,
        at: Timestamp,
        check_at: Timestamp,
    },
    /// Expo has handed the push to Apple or Google.
    HandedOver,
    Failed(Fault),
    Uncertain(Fault),
    Expired,
    Cancelled,
}

impl Stage {
    /// Returns when to ask for the push's receipt, or `None` if no receipt can be available by then.
    pub fn next_check(&self, now: Timestamp) -> Option<Timestamp> {
        let Self::Accepted { at, check_at, .. } = self else { return None };
        Some(*check_at).filter(|check_at| now.max(*check_at) < *at + RECEIPT_LIFE)
    }

    fn after(outcome: Outcome<Ticket>, at: Timestamp) -> Self {
        match outcome {
            Outcome::Succeeded(ticket) => Self::Accepted { ticket, at, check_at: at + RECEIPT_WAIT },
            Outcome::Failed(fault) => Self::Failed(fault),
            Outcome::Uncertain(fault) => Self::Uncertain(fault),
            Outcome::Expired { .. } => Self::Expired,
            Outcome::Cancelled { .. } => Self::Cancelled,
        }
    }
}

impl Reducer for Notification {
    type Consumes = NotificationEvent;

    fn reduce(&mut self, recorded: &Recorded<NotificationEvent>) -> Result<(), Skip> {
        match recorded.event.clone() {
            NotificationEvent::Raised(raised) => self.raised = Some((recorded.time, raised)),
            NotificationEvent::Withdrawn(_) => self.is_withdrawn = true,
            NotificationEvent::Addressing(_) => self.has_begun = true,
            NotificationEvent::Addressed(Settled { outcome: Outcome::Succeeded(devices), .. }) => {
                self.unsent = devices;
            }
            NotificationEvent::Addressed(_) => {}
            NotificationEvent::Push(Push { device, .. }) => {
                self.unsent.retain(|name| *name != device);
                self.pushes.insert(recorded.offset, Sending { device, stage: Stage::Pending });
            }
            NotificationEvent::Pushed(Settled { request, outcome, .. }) => {
                let push = self.pushes.get_mut(&request).ok_or(Skip::because("it ends no push"))?;
                push.stage = Stage::after(outcome, recorded.time);
            }
            NotificationEvent::Check(check) => self.checking = Some(check.pushes),
            NotificationEvent::Checked(Settled { outcome, .. }) => {
                let receipts = if let Outcome::Succeeded(receipts) = outcome { receipts } else { Vec::new() };
                self.take_receipts(&receipts, recorded.time);
            }
        }
        Ok(())
    }
}

impl Notification {
    /// Records the receipts. A push that got none is checked again after as long as it has already waited.
    fn take_receipts(&mut self, receipts: &[Receipt], now: Timestamp) {
        for id in self.checking.take().unwrap_or_default() {
            let Some(Sending { stage, .. }) = self.pushes.get_mut(&id) else { continue };
            if let Some(receipt) = receipts.iter().find(|receipt| receipt.push == id) {
                *stage = receipt.error.clone().map_or(Stage::HandedOver, Stage::Failed);
            } else if let Stage::Accepted { at, check_at, .. } = stage {
                *check_at = now + now.since(*at).max(RECEIPT_WAIT);
            }
        }
    }
}
