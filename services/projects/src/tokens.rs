//! Removes each token once it has expired. Gateways refuse it from that moment by themselves.

use everturn_projects_contract::token::{self, Disposal, Token};
use everturn_sdk::{
    Attempt, Failure, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms, Timestamp, events,
};
use serde::{Deserialize, Serialize};

use crate::removal::until_done;

pub(crate) struct Disposer;

events! {
    pub(crate) enum TokenEvent { Issued(Token), Disposal(Disposal) }
}

/// When to request the disposal, if that is still to do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Expiry(Option<Timestamp>);

impl Reducer for Expiry {
    type Consumes = TokenEvent;

    fn reduce(&mut self, recorded: &Recorded<TokenEvent>) -> Result<(), Skip> {
        self.0 = match &recorded.event {
            TokenEvent::Issued(token) => token.expires_at,
            TokenEvent::Disposal(_) => None,
        };
        Ok(())
    }
}

impl Processor for Disposer {
    const NAME: &'static str = "token-disposal";
    const STREAMS: Streams = Streams::Kind(token::KIND);
    const CLEANS_UP: bool = true;

    type State = Expiry;
    type Emits = Disposal;
    type Performs = (Disposal,);

    fn reconcile(&self, expiry: &Expiry, plan: &mut Plan<Self>) {
        if expiry.0.is_some_and(|time| plan.is_due(time)) {
            plan.start(Disposal {});
        }
    }
}

impl Performs<Disposal> for Disposer {
    fn terms(&self, _: &Disposal) -> Terms {
        until_done()
    }

    async fn perform(&self, attempt: &Attempt<Self, Disposal>) -> Result<(), Failure> {
        attempt.own_stream().remove().await.map(drop).map_err(Failure::wait_for_repair)
    }
}
