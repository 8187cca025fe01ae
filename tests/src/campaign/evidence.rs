//! All that the judges see: what clients were told, what vendors received, and what the API shows at the end.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use everturn_base::obligation::Outcome;
use everturn_contracts::turns::Status;
use everturn_fakes::Payment;
use everturn_journal::Verification;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::gateways::{Gateways, PATIENCE, PROJECT};
use super::load::Told;
use super::vendors::{ModelCall, Vendors};

pub const RETURNED: &str = "shop/item-returned";
pub const REQUESTED: &str = "shop/refund-requested";
pub const SETTLED: &str = "shop/refund-settled";

#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    pub offset: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub payload: Value,
    #[serde(rename = "idempotency_key")]
    pub key: Option<String>,
    pub author: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Turn {
    pub id: String,
    pub status: Status,
    pub text: String,
}

/// A returned item, and what its stream says became of it.
#[derive(Debug)]
pub struct Refund {
    pub cents: u32,
    pub requests: usize,
    pub outcomes: Vec<Outcome<String>>,
}

#[derive(Default)]
pub struct Evidence {
    pub told: Told,
    pub streams: BTreeMap<String, Vec<Event>>,
    /// By stream.
    pub turns: BTreeMap<String, Vec<Turn>>,
    pub model_calls: Vec<ModelCall>,
    pub payments: Vec<Payment>,
    pub verification: Verification,
}

impl Evidence {
    /// Gives open work time to end. Whatever is open after that is for the judges.
    pub async fn gather(gateways: &Gateways, vendors: &Vendors, told: Told) -> Result<Self> {
        let (mut evidence, deadline) = (Self { told, ..Self::default() }, Instant::now() + PATIENCE);
        let (conversations, others): (Vec<_>, Vec<_>) =
            evidence.told.streams.iter().cloned().partition(|stream| is_conversation(stream));
        // Clients wait for their turns, but not for their refunds.
        loop {
            evidence.read_streams(gateways, &others).await?;
            if evidence.refunds().iter().all(|refund| !refund.outcomes.is_empty())
                || Instant::now() > deadline
            {
                break;
            }
            sleep(Duration::from_secs(1)).await;
        }
        evidence.read_streams(gateways, &conversations).await?;
        for stream in conversations {
            let turns = gateways.list(&format!("{PROJECT}/{stream}/turns")).await?;
            evidence.turns.insert(stream, turns);
        }
        evidence.verification =
            gateways.call(Method::POST, "/v1/verify", |request| request.timeout(PATIENCE)).await?;
        evidence.told.wrong_answers.extend(gateways.wrong_answers());
        Ok(Self { model_calls: vendors.model_calls(), payments: vendors.payments(), ..evidence })
    }

    async fn read_streams(&mut self, gateways: &Gateways, streams: &[String]) -> Result<()> {
        for stream in streams {
            self.streams.insert(stream.clone(), gateways.list(&format!("{PROJECT}/streams/{stream}")).await?);
        }
        Ok(())
    }

    pub fn event(&self, stream: &str, offset: u64) -> Option<&Event> {
        self.streams.get(stream)?.iter().find(|event| event.offset == offset)
    }

    pub fn turn(&self, stream: &str, id: &str) -> Option<&Turn> {
        self.turns.get(stream)?.iter().find(|turn| turn.id == id)
    }

    pub fn turns_that(&self, status: Status) -> usize {
        self.turns.values().flatten().filter(|turn| turn.status == status).count()
    }

    pub fn refunds(&self) -> Vec<Refund> {
        let mut refunds = Vec::new();
        for events in self.streams.values() {
            let of = |kind| events.iter().filter(move |event| event.kind == kind);
            for cents in of(RETURNED).map(|event| &event.payload["cents"]) {
                let requests: Vec<_> =
                    of(REQUESTED).filter(|event| event.payload["cents"] == *cents).collect();
                let outcomes = of(SETTLED)
                    .filter(|event| requests.iter().any(|request| event.payload["request"] == request.offset))
                    .map(|event| Outcome::deserialize(&event.payload["outcome"]).unwrap())
                    .collect();
                refunds.push(Refund {
                    cents: u32::deserialize(cents).unwrap(),
                    requests: requests.len(),
                    outcomes,
                });
            }
        }
        refunds
    }
}

pub fn is_conversation(stream: &str) -> bool {
    stream.starts_with("conversations/")
}
