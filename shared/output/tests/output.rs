//! A producer's loop on one side, readers in other processes on the other.
#![allow(clippy::unwrap_used)]

use std::{marker::PhantomData, sync::Arc, time::Duration};

use everturn_base::{
    Author, Event, Host, StreamId, Timestamp,
    obligation::{Outcome, Settled, Started},
};
use everturn_broker::{Broker, MemoryBroker};
use everturn_contracts::{
    conversation::{Message, ModelCall, Reply},
    model::{Finish, ModelName},
    turns::Status,
};
use everturn_journal::{Append, Config, Journal, NewEvent, Stream};
use everturn_output::{Coalescer, Position, Tap, Throttle, Turns, Update};
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

const MOMENT: Duration = Duration::from_millis(100);

struct Producer {
    broker: MemoryBroker,
    stream: Stream,
}

async fn process(broker: &MemoryBroker) -> Stream {
    let host = Host::simulated(1, Timestamp::default());
    let journal = Journal::open(host, Arc::new(broker.clone()), &Config::new("test")).await.unwrap();
    journal.stream(&StreamId::parse("default", "conversations/c").unwrap())
}

impl Producer {
    async fn new() -> Self {
        let broker = MemoryBroker::default();
        Self { stream: process(&broker).await, broker }
    }

    async fn append(&self, event: &impl Event) -> u64 {
        let append = Append::of([NewEvent::new(Author::Service("test".to_owned()), event).unwrap()]);
        let _committed = self.stream.append(append).await.unwrap();
        self.stream.head().await.unwrap().offset
    }

    /// Returns the turn's id, which is one less than its request's.
    async fn request(&self) -> u64 {
        let turn = self.append(&Message::new("hi")).await;
        self.append(&ModelCall {
            turns: vec![turn],
            agent: "a".to_owned(),
            revision: 0,
            models: vec![],
            deadline_seconds: 9,
        })
        .await;
        turn
    }

    async fn start(&self, turn: u64, attempt: u32, coalescer: impl Coalescer) -> Tap {
        self.append(&Started::<ModelCall> { request: turn + 1, attempt, of: PhantomData }).await;
        Tap::new(self.stream.journal().host(), self.stream.live(turn + 1, attempt), None, coalescer)
    }

    async fn settle(&self, turn: u64, attempt: u32, text: String) {
        let reply =
            Reply { text, model: ModelName::Demo, finish: Finish::Stop, usage: None, omitted_messages: None };
        self.append(&Settled::<ModelCall> { request: turn + 1, attempt, outcome: Outcome::Succeeded(reply) })
            .await;
    }

    async fn elsewhere(&self) -> Turns {
        Turns(process(&self.broker).await)
    }

    /// Adds to `shown` what a new reader in another process gets in a moment.
    async fn read(&self, turn: u64, shown: &mut Shown) {
        let updates = self.elsewhere().await.watch(turn, shown.position).take_until(sleep(MOMENT));
        updates.collect::<Vec<_>>().await.into_iter().for_each(|update| shown.take(update.unwrap()));
    }
}

#[derive(Clone, Default)]
struct Shown {
    text: String,
    position: Position,
    resets: usize,
    is_done: bool,
}

impl Shown {
    fn take(&mut self, (position, update): (Position, Update)) {
        self.position = position.to_string().parse().unwrap();
        match update {
            Update::Text(delta) => self.text += &delta,
            Update::Reset(text) => (self.text, self.resets) = (text, self.resets + 1),
            Update::Done(turn) => self.is_done = turn.text == self.text,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn five_thousand_deltas_are_few_frames_and_the_first_is_not_delayed() {
    let producer = Producer::new().await;
    let tap = producer.start(producer.request().await, 1, Throttle::default()).await;
    let frames = async || producer.stream.live(2, 1).stored().await.unwrap();
    tap.push("first").unwrap();
    tokio::task::yield_now().await;
    assert_eq!(frames().await.len(), 1);
    for _ in 0..500 {
        (0..10).for_each(|_| tap.push("é").unwrap());
        sleep(Duration::from_millis(1)).await;
    }
    sleep(MOMENT).await;
    assert_eq!(frames().await.len(), 1 + 500 / 25);
    assert_eq!(frames().await.iter().map(|frame| frame.text.as_str()).collect::<String>(), tap.text());
}

#[tokio::test(start_paused = true)]
async fn a_coalescer_of_ones_own_decides_the_frames() {
    struct FourBytes;
    impl Coalescer for FourBytes {
        fn hold(&mut self, pending_bytes: usize, _: Option<Duration>) -> Duration {
            if pending_bytes >= 4 { Duration::ZERO } else { Duration::MAX }
        }
    }
    let producer = Producer::new().await;
    let tap = producer.start(producer.request().await, 1, FourBytes).await;
    for letter in "abcdefghi".split_inclusive(|_| true) {
        tap.push(letter).unwrap();
        sleep(MOMENT).await;
    }
    let frames = producer.stream.live(2, 1).stored().await.unwrap();
    assert_eq!(frames.iter().map(|frame| frame.text.as_str()).collect::<Vec<_>>(), ["abcd", "efgh"]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_reconnects_at_any_two_points_misses_and_doubles_nothing() {
    for (first, second) in (0..8).flat_map(|first| (first..8).map(move |second| (first, second))) {
        let (producer, mut shown) = (Producer::new().await, Shown::default());
        let (turn, mut tap) = (producer.request().await, None);
        for step in 0..8 {
            if step == first || step == second {
                producer.read(turn, &mut shown).await;
            }
            match step {
                0 => tap = Some(producer.start(turn, 1, Throttle::default()).await),
                1 => tap.as_ref().unwrap().push("lost").unwrap(),
                2 => tap = Some(producer.start(turn, 2, Throttle::default()).await),
                3..=5 => tap.as_ref().unwrap().push("日本").unwrap(),
                6 => producer.settle(turn, 2, "日本日本日本!".to_owned()).await,
                _ => {}
            }
        }
        producer.read(turn, &mut shown).await;
        assert_eq!((shown.text.as_str(), shown.is_done), ("日本日本日本!", true), "at {first} and {second}");
        assert_eq!(
            shown.resets,
            usize::from(first == 2 || second == 2),
            "a reset only for a reader that saw the lost attempt"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn frames_of_an_attempt_that_the_journal_has_replaced_are_not_shown() {
    let (producer, mut shown) = (Producer::new().await, Shown::default());
    let turn = producer.request().await;
    let former = producer.start(turn, 1, Throttle::default()).await;
    let mut updates = producer.elsewhere().await.watch(turn, Position::default()).boxed();
    former.push("old").unwrap();
    shown.take(updates.next().await.unwrap().unwrap());
    let current = producer.start(turn, 2, Throttle::default()).await;
    former.push(" and stale").unwrap();
    current.push("new").unwrap();
    updates
        .by_ref()
        .take_until(sleep(MOMENT))
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .for_each(|update| shown.take(update.unwrap()));
    assert_eq!((shown.text.as_str(), shown.resets), ("new", 1));
    assert!(updates.next().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn losing_the_live_stream_loses_no_text() {
    let (producer, mut shown) = (Producer::new().await, Shown::default());
    let turn = producer.request().await;
    let tap = producer.start(turn, 1, Throttle::default()).await;
    tap.push("gone ").unwrap();
    sleep(MOMENT).await;
    producer.broker.purge("test_live", ">", None).await.unwrap();
    tap.push("kept").unwrap();
    producer.read(turn, &mut shown).await;
    assert_eq!(shown.text, "", "text after a gap is not shown");
    producer.settle(turn, 1, tap.text()).await;
    producer.read(turn, &mut shown).await;
    assert_eq!((shown.text.as_str(), shown.is_done), ("gone kept", true));
}

#[tokio::test(start_paused = true)]
async fn a_client_with_no_ids_finds_the_running_turn_and_pages_through_the_rest() {
    let (producer, mut ended) = (Producer::new().await, Vec::new());
    for _ in 0..150 {
        let turn = producer.request().await;
        producer.settle(turn, 0, turn.to_string()).await;
        ended.insert(0, turn.to_string());
    }
    let running = producer.request().await;
    let tap = producer.start(running, 1, Throttle::default()).await;
    tap.push("so far").unwrap();
    sleep(MOMENT).await;
    for _ in ["folded", "from the checkpoint"] {
        let found = producer.elsewhere().await.list(Some(Status::Running), None, 10).await.unwrap().items;
        assert_eq!(
            found.iter().map(|turn| (turn.id.parse().unwrap(), turn.text.as_str())).collect::<Vec<_>>(),
            [(running, "so far")]
        );
    }

    let (turns, mut listed, mut before) = (producer.elsewhere().await, Vec::new(), None);
    loop {
        let page = turns.list(Some(Status::Succeeded), before, 7).await.unwrap();
        listed.extend(page.items.into_iter().map(|turn| turn.text));
        let Some(next) = page.next else { break };
        before = Some(next);
    }
    assert_eq!(listed, ended);
}
