//! Tests what the runner does for any processor after a restore or an import. The broker is in memory.

use std::{sync::Arc, time::Duration};

use everturn_base::{Author, Event, Task};
use everturn_broker::MemoryBroker;
use everturn_journal::{Append, Journal, NewEvent};
use everturn_processor::{
    Attempt, Domain, Effects, EventSet, Failure, Outcome, Performs, Plan, Processor, Recorded, Reducer,
    Settled, Skip, Streams, Worker, WorkerSettings, event, events, obligation,
};
use everturn_testkit::with_virtual_time;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::archive::{self, back_up, id, open, restore};

/// Each kind of order leads to a payment in its own way.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
enum Order {
    Hook,
    Plan,
    /// The order is cross-posted to the till's stream, whose hook pays.
    Post,
}
event!(Order = "shop/ordered", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Pay {}
obligation!(Pay = "shop/pay" => ());

events! {
    enum ShopEvent { Order(Order), Pay(Pay) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Owing(bool);

impl Reducer for Owing {
    type Consumes = ShopEvent;

    fn reduce(&mut self, recorded: &Recorded<ShopEvent>) -> Result<(), Skip> {
        self.0 = matches!(recorded.event, ShopEvent::Order(Order::Plan));
        Ok(())
    }
}

/// Holds the key of each payment.
#[derive(Clone, Default)]
struct Shop(Arc<Mutex<Vec<String>>>);

impl Processor for Shop {
    const NAME: &'static str = "shop";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Owing;
    type Emits = ShopEvent;
    type Performs = (Pay,);

    fn on_event(&self, _: &Owing, recorded: &Recorded<ShopEvent>, effects: &mut Effects<Self>) {
        match recorded.event {
            ShopEvent::Order(Order::Hook) => effects.emit(Pay {}),
            ShopEvent::Order(Order::Post) => effects.post(&id("app/till"), Order::Hook),
            _ => {}
        }
    }

    fn reconcile(&self, owing: &Owing, plan: &mut Plan<Self>) {
        if owing.0 {
            plan.start(Pay {});
        }
    }
}

impl Performs<Pay> for Shop {
    async fn perform(&self, attempt: &Attempt<Self, Pay>) -> Result<(), Failure> {
        self.0.lock().push(attempt.idempotency_key());
        Ok(())
    }
}

impl Shop {
    /// Runs a worker for a virtual minute, and kills it.
    async fn work(&self, broker: &MemoryBroker) {
        let journal = open(broker).await;
        let worker = Worker::new(Domain::new("shop").with(self.clone()), WorkerSettings::default());
        let host = journal.host().clone();
        let _task: Task = host.spawn(async move { worker.run(journal).await.unwrap() });
        tokio::time::sleep(Duration::from_secs(60)).await;
        host.freeze();
    }

    fn payments(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

const ORDERS: [(&str, Order); 3] =
    [("app/hook", Order::Hook), ("app/plan", Order::Plan), ("app/post", Order::Post)];

async fn order(journal: &Journal, orders: &[(&str, Order)]) {
    for (path, order) in orders {
        let event = NewEvent::new(Author::Client, order).unwrap();
        let _committed = journal.stream(&id(path)).append(Append::of([event])).await.unwrap();
    }
}

async fn outcomes(journal: &Journal, path: &str) -> Vec<Outcome<()>> {
    let events = archive::events(journal, &id(path)).await;
    events
        .iter()
        .filter_map(|event| Settled::<Pay>::decode(event))
        .map(|settled| settled.unwrap().outcome)
        .collect()
}

#[test]
fn work_that_was_not_even_requested_at_the_backup_is_uncertain_and_new_work_has_new_keys() {
    with_virtual_time(async {
        let (old, new, shop) = (MemoryBroker::default(), MemoryBroker::default(), Shop::default());
        let journal = open(&old).await;
        // A purge makes the sequences differ from those after the restore.
        order(&journal, &[("app/gone", Order::Hook); 20]).await;
        order(&journal, &[("app/before-deployment", Order::Hook)]).await;
        journal.stream(&id("app/gone")).remove("test", None).await.unwrap();
        journal.stream(&id("app/gone")).purge_removed().await.unwrap();
        shop.work(&old).await;
        order(&journal, &ORDERS).await;
        let file = back_up(&journal).await;
        shop.work(&old).await;
        order(&journal, &[("app/later", Order::Hook)]).await;
        shop.work(&old).await;
        assert_eq!(shop.payments().len(), 4);

        restore(new.clone(), &file).await.unwrap();
        let journal = open(&new).await;
        shop.work(&new).await;
        assert_eq!(shop.payments().len(), 4);
        for path in ["app/hook", "app/plan", "app/till"] {
            assert!(
                matches!(&outcomes(&journal, path).await[..], [Outcome::Uncertain(fault)] if fault.code == "restored"),
                "{path}"
            );
        }
        assert_eq!(outcomes(&journal, "app/before-deployment").await, []);

        order(&journal, &ORDERS).await;
        order(&journal, &[("app/later", Order::Hook)]).await;
        shop.work(&new).await;
        let keys: std::collections::BTreeSet<_> = shop.payments().into_iter().collect();
        assert_eq!((keys.len(), shop.payments().len()), (8, 8));
    });
}

#[test]
fn an_import_causes_nothing_at_any_stage_nor_after_a_restore() {
    with_virtual_time(async {
        let (source, target, shop) = (MemoryBroker::default(), MemoryBroker::default(), Shop::default());
        let (from, to, stream) = (open(&source).await, open(&target).await, id("app/orders"));
        let request = NewEvent::new(Author::Processor("shop".to_owned()), &Pay {}).unwrap();
        let _committed = from.stream(&stream).append(Append::of([request])).await.unwrap();
        order(&from, &[Order::Hook, Order::Post, Order::Plan].map(|order| ("app/orders", order))).await;
        shop.work(&target).await;

        for event in archive::events(&from, &stream).await {
            assert_eq!(to.stream(&stream).import(&[(*event).clone()], 4).await, Ok(1));
            assert_eq!(to.stream(&stream).import(&[(*event).clone()], 4).await, Ok(0));
            shop.work(&target).await;
            if event.offset < 4 {
                let message = NewEvent::new(Author::Client, &Order::Hook).unwrap();
                let refusal = to.stream(&stream).append(Append::of([message])).await.unwrap_err();
                assert!(refusal.to_string().contains("partly imported"));
            }
        }
        let restored = MemoryBroker::default();
        restore(restored.clone(), &back_up(&to).await).await.unwrap();
        shop.work(&restored).await;
        for broker in [&target, &restored] {
            assert_eq!(open(broker).await.verify().await.unwrap().events, 4);
        }

        order(&to, &[("app/orders", Order::Hook)]).await;
        shop.work(&target).await;
        let events = archive::events(&to, &stream).await;
        assert_eq!(events.iter().filter(|event| event.event_type == Pay::TYPE).count(), 2);
        assert_eq!(shop.payments().len(), 1);
    });
}
