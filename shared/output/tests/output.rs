//! A producer's loop on one side, readers in other processes on the other.
#![allow(clippy::unwrap_used)]

use std::{
    marker::PhantomData,
    sync::{Arc, OnceLock},
    time::Duration,
};

use everturn_base::{
    Author, Event, Host, StreamId, Timestamp,
    obligation::{Fault, Outcome, Settled, Started},
};
use everturn_broker::{Broker, MemoryBroker};
use everturn_contracts::{
    calls::{Origin, Refused},
    conversation::{Message, ModelCall, Reply},
    model::{AskedCall, Finish, ModelName},
    turns::Status,
};
use everturn_journal::{Append, Config, Journal, NewEvent, Stream};
use everturn_output::{Coalescer, Position, Tap, Throttle, Turns, Update};
use everturn_testkit::{Interference, Link};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use tokio::time::{Instant, sleep};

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
        self.call(turn).await;
        turn
    }

    async fn call(&self, turn: u64) -> u64 {
        self.append(&ModelCall {
            turns: vec![turn],
            agent: "a".to_owned(),
            revision: 0,
            models: vec![],
            tools: vec![],
            context_window: None,
            fixed_tokens: 0,
            deadline_seconds: 9,
        })
        .await
    }

    async fn start(&self, turn: u64, attempt: u32, coalescer: impl Coalescer) -> Tap {
        self.append(&Started::<ModelCall> { request: turn + 1, attempt, of: PhantomData }).await;
        Tap::new(self.stream.journal().host(), self.stream.live(turn + 1, attempt), None, coalescer)
    }

    async fn settle(&self, turn: u64, attempt: u32, text: String) {
        self.reply(turn, attempt, text, Vec::new()).await;
    }

    async fn reply(&self, turn: u64, attempt: u32, text: String, calls: Vec<AskedCall>) {
        let (model, finish) = (ModelName::Demo, Finish::Stop);
        let reply = Reply { text, calls, native: Vec::new(), model, finish, usage: None, is_json: false };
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
    tools: Vec<String>,
    is_done: bool,
}

impl Shown {
    fn take(&mut self, (position, update): (Position, Update)) {
        self.position = position.to_string().parse().unwrap();
        match update {
            Update::Text(delta) => self.text += &delta,
            Update::Reset(text) => (self.text, self.resets) = (text, self.resets + 1),
            Update::Tool(call) => self.tools.push(call.tool),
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
async fn among_two_thousand_that_stream_each_sends_four_frames_a_second() {
    let producer = Producer::new().await;
    let tap = producer.start(producer.request().await, 1, Throttle::default()).await;
    let live = producer.stream.live(2, 1);
    let others = Vec::from_iter((1..2000).map(|_| live.producer()));
    let frames_after_a_second = async || {
        for _ in 0..21 {
            tap.push("x").unwrap();
            sleep(Duration::from_millis(49)).await;
        }
        let frames = live.stored().await.unwrap();
        assert_eq!(frames.iter().map(|frame| frame.text.as_str()).collect::<String>(), tap.text());
        frames.len()
    };
    assert_eq!(frames_after_a_second().await, 1 + 4);
    drop(others);
    assert_eq!(frames_after_a_second().await, 5 + 21, "alone, it sends each delta at once");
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
async fn a_reader_that_reconnects_between_steps_gets_each_text_and_call_once() {
    for reads in 0..1_u32 << 9 {
        let (producer, mut shown) = (Producer::new().await, Shown::default());
        let (turn, mut tap, mut second) = (producer.request().await, None, 0);
        let say = async |request: u64, attempt, text| {
            let tap = producer.start(request - 1, attempt, Throttle::default()).await;
            tap.push(text).unwrap();
            sleep(MOMENT).await;
            Some(tap)
        };
        for step in 0..9 {
            if reads & (1 << step) != 0 {
                producer.read(turn, &mut shown).await;
            }
            match step {
                0 => tap = say(turn + 1, 1, "Let me").await,
                1 => {
                    let (id, name, arguments) = Default::default();
                    producer
                        .reply(
                            turn,
                            1,
                            "Let me see.".to_owned(),
                            vec![AskedCall { id, name, arguments, signature: None }],
                        )
                        .await;
                }
                2 | 3 => {
                    let (origin, error) =
                        (Origin::Model { request: turn + 1, index: 0 }, Fault::new("no", ""));
                    producer
                        .append(&Refused { turns: vec![turn], origin, tool: step.to_string(), error })
                        .await;
                }
                4 => second = producer.call(turn).await,
                5 => tap = say(second, 1, "lost").await,
                6 => tap = say(second, 2, "日").await,
                7 => tap.as_ref().unwrap().push("本").unwrap(),
                _ => producer.settle(second - 1, 2, "日本!".to_owned()).await,
            }
        }
        producer.read(turn, &mut shown).await;
        assert_eq!((shown.text.as_str(), shown.is_done), ("Let me see.\n\n日本!", true), "{reads:b}");
        assert_eq!(
            (shown.tools.concat().as_str(), shown.resets),
            ("23", usize::from(reads & (1 << 6) != 0)),
            "{reads:b}"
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

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_reading_holds_up_nobody_else() {
    struct Slow;
    impl Interference for Slow {
        fn delay(&self, log: &str, _: bool) -> BoxFuture<'static, ()> {
            Box::pin(sleep(if log.ends_with("live") { Duration::ZERO } else { MOMENT }))
        }
    }
    let producer = Producer::new().await;
    let turn = producer.request().await;
    let tap = producer.start(turn, 1, Throttle::default()).await;
    tap.push("text").unwrap();
    let host = Host::simulated(2, Timestamp::default());
    let link = Arc::new(Link::new(Arc::new(producer.broker.clone()), host.clone(), Arc::new(Slow)));
    let stream = Journal::open(host, link, &Config::new("test")).await.unwrap().stream(producer.stream.id());
    let mut stalled = Turns(stream.clone()).watch(turn, Position::default()).boxed();
    stalled.next().await.unwrap().unwrap();
    assert_eq!(tokio::time::timeout(100 * MOMENT, stream.refresh()).await.unwrap().unwrap().offset, 3);
}

#[tokio::test(start_paused = true)]
async fn text_that_a_lagging_replica_hid_is_shown_though_no_more_follows() {
    #[derive(Default)]
    struct Lagging(OnceLock<Instant>);
    impl Interference for Lagging {
        fn is_read_stale(&self) -> bool {
            self.0.get().is_some_and(|since| since.elapsed() < 20 * MOMENT)
        }
    }
    let producer = Producer::new().await;
    let turn = producer.request().await;
    let tap = producer.start(turn, 1, Throttle::default()).await;
    tap.push("text").unwrap();
    sleep(MOMENT).await;
    let (host, lagging) = (Host::simulated(2, Timestamp::default()), Arc::new(Lagging::default()));
    let link = Arc::new(Link::new(Arc::new(producer.broker.clone()), host.clone(), lagging.clone()));
    let stream = Journal::open(host, link, &Config::new("test")).await.unwrap().stream(producer.stream.id());
    stream.read_page(0, 10).await.unwrap();
    lagging.0.set(Instant::now()).unwrap();
    let mut updates = Turns(stream).watch(turn, Position::default()).boxed();
    let first = tokio::time::timeout(200 * MOMENT, updates.next()).await.unwrap();
    assert_eq!(first.unwrap().unwrap().1, Update::Text("text".to_owned()));
}
