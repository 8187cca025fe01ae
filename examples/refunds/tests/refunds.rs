#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};

use everturn_sdk::prelude::*;
use refunds::{Bank, Order, Refund, Refunds, Returned};

const MINUTE: Duration = Duration::from_secs(60);

/// Pays at once, and takes a second to say so.
#[derive(Clone, Default)]
struct FakeBank {
    payments: Arc<Mutex<Vec<u32>>>,
    panics: bool,
}

impl Bank for FakeBank {
    async fn pay(&self, _: &str, cents: u32) -> Result<String, Failure> {
        self.payments.lock().unwrap().push(cents);
        assert!(!self.panics, "the bank's client has a bug");
        sleep(Duration::from_secs(1)).await;
        Ok("receipt".to_owned())
    }
}

impl FakeBank {
    async fn deploy(self, sim: &Sim) -> (Self, StreamId) {
        let bank = self.clone();
        sim.deploy(move || Domain::new("shop").with(Refunds(bank.clone()))).await;
        (self, sim.stream("app/orders/17"))
    }

    fn payments(&self) -> Vec<u32> {
        self.payments.lock().unwrap().clone()
    }
}

async fn outcomes(sim: &Sim, order: &StreamId) -> Vec<Outcome<String>> {
    sim.events::<Settled<Refund>>(order).await.into_iter().map(|settled| settled.event.outcome).collect()
}

#[test]
fn no_crash_pays_twice_or_leaves_a_refund_open() {
    crash_at_every_step(async |sim| {
        let (bank, order) = FakeBank::default().deploy(sim).await;
        sim.append(&order, Returned { cents: 500 }).await;
        sim.advance(MINUTE).await;

        match &outcomes(sim, &order).await[..] {
            [Outcome::Succeeded(_)] => assert_eq!(bank.payments(), [500]),
            [Outcome::Uncertain(_)] => assert!(bank.payments().len() <= 1),
            other => panic!("not one outcome: {other:?}"),
        }
    });
}

#[test]
fn a_crash_before_the_attempt_costs_nothing() {
    simulate(async |sim| {
        let (bank, order) = FakeBank::default().deploy(sim).await;
        sim.append_undelivered(&order, Returned { cents: 500 }).await;
        sim.crash().await;
        sim.advance(MINUTE).await;
        assert_eq!(bank.payments(), [500]);
        assert_eq!(sim.state::<Order>(&order).await.receipts, ["receipt"]);
    });
}

#[test]
fn a_crash_during_the_attempt_makes_it_uncertain() {
    simulate(async |sim| {
        let (bank, order) = FakeBank::default().deploy(sim).await;
        sim.append(&order, Returned { cents: 500 }).await;
        sim.crash().await;
        sim.advance(MINUTE).await;
        assert_eq!(bank.payments(), [500]);
        assert!(
            matches!(&outcomes(sim, &order).await[..], [Outcome::Uncertain(fault)] if fault.code == "worker_lost")
        );
    });
}

#[test]
fn an_expired_refund_calls_nobody() {
    simulate(async |sim| {
        let (bank, order) = FakeBank::default().deploy(sim).await;
        sim.append_undelivered(&order, Refund { cents: 500 }).await;
        sim.crash_for(61 * MINUTE).await;
        assert_eq!(outcomes(sim, &order).await, [Outcome::Expired { last_error: None }]);
        assert!(bank.payments().is_empty());
    });
}

#[test]
fn a_refused_started_event_pays_nothing_until_one_is_stored() {
    simulate(async |sim| {
        let (bank, order) = FakeBank::default().deploy(sim).await;
        sim.refuse_next::<Started<Refund>>();
        sim.append(&order, Returned { cents: 500 }).await;
        sim.advance(MINUTE).await;
        assert_eq!(bank.payments(), [500]);
        assert_eq!(sim.events::<Started<Refund>>(&order).await.len(), 1);
    });
}

#[test]
fn a_panic_in_the_attempt_does_not_loop() {
    simulate(async |sim| {
        let (bank, order) = FakeBank { panics: true, ..FakeBank::default() }.deploy(sim).await;
        sim.append(&order, Returned { cents: 500 }).await;
        sim.advance(MINUTE).await;
        assert_eq!(bank.payments(), [500]);
        assert!(matches!(&outcomes(sim, &order).await[..], [Outcome::Uncertain(_)]));
    });
}

#[test]
fn a_replay_pays_nobody() {
    simulate(async |sim| {
        let (bank, order) = FakeBank::default().deploy(sim).await;
        sim.append(&order, Returned { cents: 500 }).await;
        sim.advance(MINUTE).await;
        sim.replay(&[&order]).await;
        assert_eq!(bank.payments(), [500]);
    });
}
