//! Write processors and tools for Everturn, a durable runtime for AI agents.
//!
//! Everturn keeps everything in *streams*, which are append-only lists of events. A [`Processor`] folds a
//! stream into state, and says as data what should happen. The *runner* makes that happen, whichever worker
//! dies when. This crate is the only dependency that you need, and its [`prelude`] is the only import.
//!
//! | To do this | Start at |
//! | --- | --- |
//! | give an agent a Rust function as a tool | [`Functions`] |
//! | react to events | [`Processor::on_event`] and [`Effects`] |
//! | do something at a certain time | [`Processor::reconcile`] and [`Plan`] |
//! | call a vendor, and survive a crash in the middle | [`Performs`], [`Attempt`] and [`Failure`] |
//! | hold a connection open | [`Keeps`] |
//! | read or write other streams | [`Store`] and [`StreamHandle`] |
//! | run the program | [`Domain`] and [`serve`] |
//! | test it with crashes and virtual time | [`testkit`] |
//!
//! # A timer
//!
//! This processor cancels each order that is not paid within an hour. [`macro@payload`] and [`event!`] declare
//! an event, and [`macro@state`] and [`Reducer`] declare the state. [`Plan::is_due`] is a durable timer: if the
//! time has not come, the runner calls `reconcile` again when it has, even after a restart.
//!
//! ```
//! use everturn_sdk::prelude::*;
//!
//! #[payload]
//! struct Placed {}
//! event!(Placed = "shop/order-placed", public);
//!
//! #[payload]
//! struct Paid {}
//! event!(Paid = "shop/order-paid", public);
//!
//! #[payload]
//! struct Cancelled {}
//! event!(Cancelled = "shop/order-cancelled");
//!
//! events! {
//!     enum OrderEvent { Placed(Placed), Paid(Paid), Cancelled(Cancelled) }
//! }
//!
//! #[state]
//! struct Order {
//!     pay_by: Option<Timestamp>,
//! }
//!
//! impl Reducer for Order {
//!     type Consumes = OrderEvent;
//!
//!     fn reduce(&mut self, recorded: &Recorded<OrderEvent>) -> Result<(), Skip> {
//!         self.pay_by = match recorded.event {
//!             OrderEvent::Placed(_) => Some(recorded.time + Duration::from_secs(3600)),
//!             OrderEvent::Paid(_) | OrderEvent::Cancelled(_) => None,
//!         };
//!         Ok(())
//!     }
//! }
//!
//! struct Deadlines;
//!
//! impl Processor for Deadlines {
//!     const NAME: &'static str = "deadlines";
//!     const STREAMS: Streams = Streams::Under("app", "orders");
//!
//!     type State = Order;
//!     type Emits = Cancelled;
//!     type Performs = ();
//!
//!     fn reconcile(&self, order: &Order, plan: &mut Plan<Self>) {
//!         if order.pay_by.is_some_and(|time| plan.is_due(time)) {
//!             plan.emit(Cancelled {});
//!         }
//!     }
//! }
//!
//! // A program's `main` is `serve(Domain::new("shop").with(Deadlines))`. This is a test of it.
//! crash_at_every_step(async |sim| {
//!     sim.deploy(|| Domain::new("shop").with(Deadlines)).await;
//!     let order = sim.stream("app/orders/17");
//!     sim.append(&order, Placed {}).await;
//!     sim.advance(Duration::from_secs(2 * 3600)).await;
//!     assert_eq!(sim.events::<Cancelled>(&order).await.len(), 1);
//! });
//! ```
//!
//! # A read-back
//!
//! Work with an effect outside Everturn is an *obligation*: an event that requests the work, and that the
//! runner settles exactly once. Each try is an [`Attempt`]. If a worker dies during one, nobody knows whether
//! the vendor acted, and [`Terms::recovery`] decides what follows. By default the outcome is *uncertain*.
//! This processor asks the vendor instead.
//!
//! ```
//! use everturn_sdk::prelude::*;
//! # use std::{collections::BTreeSet, sync::{Arc, Mutex}};
//! # #[derive(Clone, Default)]
//! # struct Carrier(Arc<Mutex<BTreeSet<String>>>);
//! # impl Carrier {
//! #     async fn ship(&self, key: &str) -> Result<(), Failure> {
//! #         assert!(self.0.lock().unwrap().insert(key.to_owned()), "it was shipped twice");
//! #         Ok(())
//! #     }
//! #     async fn has_shipped(&self, key: &str) -> Result<bool, Failure> {
//! #         Ok(self.0.lock().unwrap().contains(key))
//! #     }
//! # }
//!
//! #[payload]
//! struct Ship {}
//! obligation!(Ship = "shop/shipment" => (), public);
//!
//! struct Shipping(Carrier);
//!
//! impl Processor for Shipping {
//!     const NAME: &'static str = "shipping";
//!     const STREAMS: Streams = Streams::Under("app", "orders");
//!
//!     type State = Stateless;
//!     type Emits = Nothing;
//!     type Performs = (Ship,);
//! }
//!
//! impl Performs<Ship> for Shipping {
//!     fn terms(&self, _: &Ship) -> Terms {
//!         Terms { recovery: Recovery::ReadBack, ..Terms::default() }
//!     }
//!
//!     async fn perform(&self, attempt: &Attempt<Self, Ship>) -> Result<(), Failure> {
//!         self.0.ship(&attempt.idempotency_key()).await
//!     }
//!
//!     async fn read_back(&self, attempt: &Attempt<Self, Ship>) -> Result<Finding<()>, Failure> {
//!         // This carrier refuses a key that it has seen, so a request that is still on its way does no harm.
//!         let has_shipped = self.0.has_shipped(&attempt.idempotency_key()).await?;
//!         Ok(if has_shipped { Finding::Done(()) } else { Finding::SafeToRepeat })
//!     }
//! }
//!
//! crash_at_every_step(async |sim| {
//!     let carrier = Carrier::default();
//!     sim.deploy(move || Domain::new("shop").with(Shipping(carrier.clone()))).await;
//!     let order = sim.stream("app/orders/17");
//!     sim.append(&order, Ship {}).await;
//!     sim.advance(Duration::from_secs(60)).await;
//!     assert_eq!(sim.events::<Settled<Ship>>(&order).await[0].event.outcome, Outcome::Succeeded(()));
//! });
//! ```
//!
//! # A cross-post
//!
//! A *cross-post* is an event that a hook appends to another stream. [`Effects::post`] stores it once, however
//! often the hook runs, and records where it came from.
//!
//! ```
//! use everturn_sdk::prelude::*;
//!
//! #[payload]
//! struct Paid {
//!     cents: u32,
//! }
//! event!(Paid = "shop/order-paid", public);
//!
//! #[payload]
//! struct Booked {
//!     cents: u32,
//! }
//! event!(Booked = "shop/income-booked");
//!
//! #[state]
//! struct Order;
//!
//! impl Reducer for Order {
//!     type Consumes = Paid;
//!
//!     fn reduce(&mut self, _: &Recorded<Paid>) -> Result<(), Skip> {
//!         Ok(())
//!     }
//! }
//!
//! struct Bookkeeping;
//!
//! impl Processor for Bookkeeping {
//!     const NAME: &'static str = "bookkeeping";
//!     const STREAMS: Streams = Streams::Under("app", "orders");
//!
//!     type State = Order;
//!     type Emits = Booked;
//!     type Performs = ();
//!
//!     fn on_event(&self, _: &Order, paid: &Recorded<Paid>, effects: &mut Effects<Self>) {
//!         if let Ok(ledger) = StreamId::new(effects.stream().project(), ["app", "ledger"]) {
//!             effects.post(&ledger, Booked { cents: paid.event.cents });
//!         }
//!     }
//! }
//!
//! crash_at_every_step(async |sim| {
//!     sim.deploy(|| Domain::new("shop").with(Bookkeeping)).await;
//!     let order = sim.stream("app/orders/17");
//!     sim.append(&order, Paid { cents: 500 }).await;
//!     sim.advance(Duration::from_secs(60)).await;
//!
//!     let booked = sim.events::<Booked>(&sim.stream("app/ledger")).await;
//!     assert_eq!(booked.len(), 1);
//!     assert_eq!(booked[0].source.as_ref().map(|source| &source.stream), Some(&order));
//! });
//! ```
//!
//! # Other streams
//!
//! A hook does no I/O, so it cannot read another stream. An attempt can, through its [`Store`]. This function
//! takes one item from a stock that many orders share. It decides on a [`View`] of that stream, and appends
//! only if the stream has not moved since.
//!
//! ```
//! use everturn_sdk::prelude::*;
//! # #[payload] struct Taken {}
//! # event!(Taken = "shop/item-taken");
//! # #[state] struct Stock { left: u32 }
//! # impl Reducer for Stock {
//! #     type Consumes = Taken;
//! #     fn reduce(&mut self, _: &Recorded<Taken>) -> Result<(), Skip> { self.left -= 1; Ok(()) }
//! # }
//!
//! async fn take_one<P: Processor, O>(attempt: &Attempt<P, O>, stock: &StreamId) -> Result<bool, Failure> {
//!     let (stock, key) = (attempt.store().open(stock).await?, attempt.idempotency_key());
//!     loop {
//!         let view = stock.view::<Stock>("stock").await?;
//!         if view.state.left == 0 {
//!             // An earlier attempt of this request may have taken the last one.
//!             return Ok(stock.event_with_key(&key).await?.is_some());
//!         }
//!         match stock.write(Batch::new().keyed(&key, &Taken {}).if_at(view.offset)).await? {
//!             Appended::Moved => continue,
//!             appended => return Ok(appended.offset().is_some()),
//!         }
//!     }
//! }
//! ```
//!
//! # Mistakes that do not compile
//!
//! A processor may append only the events in its `Emits`, and must list each obligation that it performs.
//! This one compiles:
//!
//! ```
//! # use everturn_sdk::prelude::*;
//! # macro_rules! performed {
//! #     ($($request:ident = $name:literal),*) => {$(
//! #         #[payload] struct $request {}
//! #         obligation!($request = $name => ());
//! #         impl Performs<$request> for Shop {
//! #             async fn perform(&self, _: &Attempt<Self, $request>) -> Result<(), Failure> { Ok(()) }
//! #         }
//! #     )*};
//! # }
//! # performed!(Refund = "shop/refund", Receipt = "shop/receipt", Survey = "shop/survey");
//! # struct Shop;
//! // `Shop` implements `Performs<Refund>`, `Performs<Receipt>` and `Performs<Survey>`.
//! impl Processor for Shop {
//! #   const NAME: &'static str = "shop";
//! #   const STREAMS: Streams = Streams::Kind("app");
//! #   type State = Stateless;
//! #   type Emits = Nothing;
//!     type Performs = (Refund, Receipt, Survey);
//! }
//! ```
//!
//! With `Receipt` left out, the runner would never perform it. The compiler says "`Receipt` is missing from
//! this processor's `Performs` tuple":
//!
//! ```compile_fail,E0277
//! # use everturn_sdk::prelude::*;
//! # macro_rules! performed {
//! #     ($($request:ident = $name:literal),*) => {$(
//! #         #[payload] struct $request {}
//! #         obligation!($request = $name => ());
//! #         impl Performs<$request> for Shop {
//! #             async fn perform(&self, _: &Attempt<Self, $request>) -> Result<(), Failure> { Ok(()) }
//! #         }
//! #     )*};
//! # }
//! # performed!(Refund = "shop/refund", Receipt = "shop/receipt", Survey = "shop/survey");
//! # struct Shop;
//! // `Shop` implements `Performs<Refund>`, `Performs<Receipt>` and `Performs<Survey>`.
//! impl Processor for Shop {
//! #   const NAME: &'static str = "shop";
//! #   const STREAMS: Streams = Streams::Kind("app");
//! #   type State = Stateless;
//! #   type Emits = Nothing;
//!     type Performs = (Refund, Survey);
//! }
//! ```
//!
//! # Features
//!
//! `allocator` is on by default, and makes mimalloc the global allocator. Switch it off to choose your own.
#![deny(missing_docs)]

pub mod admission;
mod keys;

pub use bytes::Bytes;
pub use everturn_base::{
    Author, Budget, FairPool, Growing, Hop, Host, Invalid, Lineage, Payload, Permit, Signal, StoredEvent,
    Task, check_id, limits, retry, text,
};
pub use everturn_descriptor::addresses;
pub use everturn_functions::{Call, Content, Functions, Principal};
pub use everturn_http as http;
pub use everturn_journal::{
    Delivery as Commit, Epoch, Error as JournalError, Folded, Listed, Listing, Throttle,
};
pub use everturn_processor::*;
pub use everturn_sdk_macros::{payload, state};
pub use everturn_service::{self as service, serve};
pub use everturn_testkit as testkit;
pub use everturn_tool_calls::{host, is_suspended};
pub use futures;
pub use keys::run_with_keyring;
pub use schemars;
pub use serde;
pub use serde_json;
pub use tokio;

/// Everything that a usual program needs: `use everturn_sdk::prelude::*;`.
pub mod prelude {
    pub use std::{process::ExitCode, time::Duration};

    pub use crate::{
        Appended, Attempt, AttemptFailed, Background, Backoff, Batch, Blob, Bytes, Call, Content, Definition,
        Domain, Effects, Event, Failure, Fault, Finding, Functions, Keeper, Keeps, Lookup, Nothing,
        Obligation, Outcome, Performs, Plan, Processor, Recorded, Recovery, Reducer, Settled, Skip, Started,
        Stateless, Store, StreamHandle, StreamId, Streams, Terms, Timestamp, event, events, http, obligation,
        payload,
        serde_json::json,
        serve, state,
        testkit::{Sim, crash_at_every_step, simulate},
        tokio::time::sleep,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/tools.md")]
struct ToolsGuide;
