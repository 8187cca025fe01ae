//! An example domain: it refunds each returned item, and never twice.

use everturn_sdk::prelude::*;

#[payload]
pub struct Returned {
    pub cents: u32,
}
event!(Returned = "shop/item-returned", public);

#[payload]
pub struct Refund {
    pub cents: u32,
}
obligation!(Refund = "shop/refund" => String);

events! {
    pub enum OrderEvent { Returned(Returned), Settled(Settled<Refund>) }
}

#[state]
pub struct Order {
    pub receipts: Vec<String>,
}

impl Reducer for Order {
    type Consumes = OrderEvent;

    fn reduce(&mut self, recorded: &Recorded<OrderEvent>) -> Result<(), Skip> {
        if let OrderEvent::Settled(Settled { outcome: Outcome::Succeeded(receipt), .. }) = &recorded.event {
            self.receipts.push(receipt.clone());
        }
        Ok(())
    }
}

pub trait Bank: Send + Sync + 'static {
    fn pay(&self, key: &str, cents: u32) -> impl Future<Output = Result<String, Failure>> + Send;
}

pub struct Refunds<B>(pub B);

impl<B: Bank> Processor for Refunds<B> {
    const NAME: &'static str = "refunds";
    const STREAMS: Streams = Streams::Under("app", "orders");
    const ALL_HISTORY: bool = true;

    type State = Order;
    type Emits = Refund;
    type Performs = (Refund,);

    fn on_event(&self, _: &Order, recorded: &Recorded<OrderEvent>, effects: &mut Effects<Self>) {
        if let OrderEvent::Returned(Returned { cents }) = recorded.event {
            effects.emit(Refund { cents });
        }
    }
}

impl<B: Bank> Performs<Refund> for Refunds<B> {
    async fn perform(&self, attempt: &Attempt<Self, Refund>) -> Result<String, Failure> {
        self.0.pay(&attempt.idempotency_key(), attempt.request.cents).await
    }
}
