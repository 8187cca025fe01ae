//! Tests streamed output, with a producer in one process and readers in others.
#![allow(clippy::unwrap_used)]

use std::{
    marker::PhantomData,
    sync::{Arc, OnceLock},
    time::Duration,
};

use everturn_base::{
    Author, Event, Host, Payload, StreamId, Timestamp,
    obligation::{Fault, Outcome, Settled, Started},
};
use everturn_broker::{Broker, MemoryBroker};
use everturn_contracts::{
    calls::{Origin, Refused},
    conversation::{CancelRequested, Message, ModelCall, Reply},
    model::AskedCall,
    turns::Status,
    work::{self, Release, Released, RunBegun, RunEnded, StepBegun, StepFinished, StepKind},
};
use everturn_conversation::output::{Position, Turns, Update, push};
use everturn_journal::{Append, Coalescer, Config, Journal, NewEvent, Stream, Tap, Throttle};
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
            deadline_seconds: 9,
            ..ModelCall::default()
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
        let reply = Reply { text, calls, ..Reply::default() };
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
            Update::Question(question) => self.tools.push(question.question),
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

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_far_behind_the_frames_still_gets_them_all() {
    let producer = Producer::new().await;
    let turn = producer.request().await;
    let (tap, turns) = (producer.start(turn, 1, Throttle::default()).await, producer.elsewhere().await);
    let mut readers = [(); 2].map(|()| (turns.watch(turn, Position::default()).boxed(), Shown::default()));
    for round in 0..60 {
        tap.push(&"é".repeat(3000)).unwrap();
        let is_stalled = (2..59).contains(&round);
        for (updates, shown) in readers.iter_mut().take(if is_stalled { 1 } else { 2 }) {
            let updates = updates.take_until(sleep(10 * MOMENT)).collect::<Vec<_>>().await;
            updates.into_iter().for_each(|update| shown.take(update.unwrap()));
        }
    }
    assert!(readers.iter().all(|(_, shown)| shown.text == tap.text() && shown.resets == 0));
}

#[tokio::test(start_paused = true)]
async fn a_list_of_very_long_replies_misses_none_though_it_holds_only_a_few() {
    let (producer, mut ended) = (Producer::new().await, Vec::new());
    for _ in 0..9 {
        let turn = producer.request().await;
        producer.settle(turn, 0, "x".repeat(2_000_000)).await;
        ended.insert(0, turn.to_string());
    }
    let turns = Turns(producer.stream.clone());
    let first = turns.list(None, None, 100).await.unwrap();
    let second = turns.list(None, first.next, 100).await.unwrap();
    assert_eq!((first.items.len(), second.next), (5, None));
    assert_eq!(Vec::from_iter(first.items.into_iter().chain(second.items).map(|turn| turn.id)), ended);
}

impl Producer {
    /// Returns the id of a turn that an agent's code answers, which is one less than its run's.
    async fn begin_run(&self) -> u64 {
        let turn = self.append(&Message::new("hi")).await;
        let run = RunBegun {
            sources: Default::default(),
            turns: vec![turn],
            agent: "a".to_owned(),
            revision: 1,
            principal: None,
            doubted: Vec::new(),
            retry_of: Vec::new(),
            ..Default::default()
        };
        self.append(&run).await;
        turn
    }

    async fn stream_step(&self, turn: u64, text: &str) -> u64 {
        let (key, name) = (text.to_owned(), String::new());
        let begun =
            StepBegun { run: turn + 1, key, kind: StepKind::Model, name, arguments: None, until: None };
        let step = self.append(&begun).await;
        push(&self.stream.live(step, work::ATTEMPT), 0, text).await.unwrap();
        step
    }

    async fn finish_step(&self, step: u64, text: &str) {
        let outcome = Outcome::Succeeded(Payload::default());
        self.append(&StepFinished { step, outcome, text: text.to_owned(), source: None }).await;
    }
}

#[tokio::test(start_paused = true)]
async fn readers_get_the_text_of_codes_steps_in_order_and_a_reset_only_for_text_that_is_withdrawn() {
    let producer = Producer::new().await;
    let turn = producer.begin_run().await;
    let mut updates = producer.elsewhere().await.watch(turn, Position::default()).boxed();
    let (mut following, mut resuming) = (Shown::default(), Shown::default());
    let mut expect = async |text: &str, resets: usize| {
        let new = updates.by_ref().take_until(sleep(MOMENT)).collect::<Vec<_>>().await;
        new.into_iter().for_each(|update| following.take(update.unwrap()));
        producer.read(turn, &mut resuming).await;
        assert_eq!((following.text.as_str(), resuming.text.as_str(), following.resets), (text, text, resets));
    };

    let (first, second) = (producer.stream_step(turn, "On").await, producer.stream_step(turn, "Tw").await);
    producer.finish_step(second, "Two").await;
    expect("On", 0).await;
    producer.finish_step(first, "One").await;
    producer.stream_step(turn, "Lost").await;
    expect("One\n\nTwo\n\nLost", 0).await;
    producer.append(&Released { work: turn + 1, reason: Release::Lapsed }).await;
    let again = producer.stream_step(turn, "Draft").await;
    expect("One\n\nTwo\n\nDraft", 1).await;
    producer.finish_step(again, "Rewritten").await;
    expect("One\n\nTwo\n\nRewritten", 2).await;
    producer.stream_step(turn, "Left").await;
    expect("One\n\nTwo\n\nRewritten\n\nLeft", 2).await;
    producer.append(&RunEnded { run: turn + 1, text: "The end.".to_owned(), ..RunEnded::default() }).await;
    expect("One\n\nTwo\n\nRewritten\n\nThe end.", 3).await;
    assert!(following.is_done && resuming.is_done);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_turn_of_code_ends_with_its_live_step_and_keeps_that_text() {
    let producer = Producer::new().await;
    let (turn, turns) = (producer.begin_run().await, Turns(producer.stream.clone()));
    let step = producer.stream_step(turn, "So far").await;
    producer.stream_step(turn, "Unseen").await;
    producer.append(&CancelRequested { turn }).await;
    assert_eq!(turns.get(turn).await.unwrap().unwrap().status, Status::Running);
    let outcome = Outcome::Cancelled { output: "So far".to_owned() };
    producer.append(&StepFinished { step, outcome, text: String::new(), source: None }).await;
    let ended = turns.get(turn).await.unwrap().unwrap();
    assert_eq!((ended.status, ended.text.as_str()), (Status::Cancelled, "So far"));
}
