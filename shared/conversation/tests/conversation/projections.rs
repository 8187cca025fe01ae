//! Events are written as a conversation's processors would write them, and read as a page would.
#![allow(clippy::unwrap_used)]

use std::{collections::BTreeMap, pin::pin, time::Duration};

use everturn_contracts::turns::Status;
use everturn_conversation::{
    feed::{self, Content, Row, Update},
    output::Turns,
    timeline,
};
use everturn_journal::{Frame, Stream};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::events::{Written, message, open, replied, requested, started, write};

/// Returns a conversation with a failed attempt, a takeover, an approval, and a call that is resolved long after its
/// turn.
fn story() -> Vec<Written> {
    let (fault, later) = (json!({"code": "x", "message": "y"}), "2030-01-01T00:00:00Z");
    let call = json!({
        "turns": [1], "origin": {"model": {"request": 2, "index": 0}}, "tool": "refund", "arguments": {"cents": 5},
        "target": "read_result", "timeout_seconds": 5, "approval": {"reason": "tool", "expires_at": later},
    });
    let failed = json!({"request": 2, "attempt": 1, "error": fault, "retry_at": later, "had_output": true, "in_doubt": false});
    let mut events = vec![
        message("one"),
        requested(1),
        started(2, 1),
        ("agent/model-call-attempt-failed", failed),
        started(2, 2),
        started(2, 3),
        replied(2, "*Looking*", json!([{"id": "c", "name": "refund", "arguments": "{}"}])),
        ("tool/call-requested", call),
        ("approval/decided", json!({"call": 8, "verdict": "approve", "by": {"token": "t"}})),
        ("tool/call-started", json!({"request": 8, "attempt": 1})),
        ("tool/call-settled", json!({"request": 8, "attempt": 1, "outcome": {"uncertain": fault}})),
        requested(1),
        started(12, 1),
        replied(12, "Done", json!([])),
    ];
    events.extend(vec![("shop/noted", json!({})); 5]);
    events.extend([message("two"), requested(20), started(21, 1), replied(21, "Yes", json!([]))]);
    events.push(("tool/call-resolved", json!({"call": 8, "happened": true, "by": {"token": "t"}})));
    events
}

/// The rows that a web page would hold, by offset and rank.
#[derive(Default)]
struct Reader(BTreeMap<(u64, u64), Row>);

impl Reader {
    fn add(&mut self, rows: Vec<Row>) {
        self.0.extend(rows.into_iter().map(|row| ((row.offset, row.rank), row)));
    }

    /// Reads every page, and returns the `head` of the newest one.
    async fn read_all(&mut self, stream: &Stream, events: usize) -> u64 {
        let mut page = feed::page(stream, None, events).await.unwrap();
        let head = page.head;
        loop {
            self.add(page.rows);
            let Some(before) = page.next else { return head };
            page = feed::page(stream, Some(before), events).await.unwrap();
        }
    }

    /// Returns the chat rows, and the offset of each event in the rows of raw events.
    fn seen(&self) -> (Vec<Value>, Vec<u64>) {
        let (mut chat, mut offsets) = (Vec::new(), Vec::new());
        for row in self.0.values() {
            match &row.content {
                Content::Events(run) => offsets.extend(row.offset..row.offset + run.count),
                _ => chat.push(json!(row)),
            }
        }
        (chat, offsets)
    }
}

#[tokio::test(start_paused = true)]
async fn chat_and_raw_events_are_in_one_order_and_a_late_resolution_corrects_its_row() {
    let stream = open("conversations/c").await;
    write(&stream, story()).await;
    let rows = json!(feed::page(&stream, None, 100).await.unwrap().rows);
    let shown: Vec<_> = rows.as_array().unwrap().iter().filter(|row| row["is_routine"] != true).collect();
    let kinds: Vec<_> = shown.iter().map(|row| &row["kind"]).collect();
    assert_eq!(kinds, ["message", "reply", "call", "reply", "ended", "events", "message", "reply", "ended"]);
    assert_eq!(shown[1]["markdown"][0]["children"][0], json!({"tag": "em", "children": ["Looking"]}));
    assert_eq!(shown[2]["call"]["status"], "succeeded");
    assert_eq!((&shown[5]["type"], &shown[5]["count"]), (&json!("shop/noted"), &json!(5)));
    assert!(shown.iter().all(|row| row["is_open"] == false));
}

#[tokio::test(start_paused = true)]
async fn wherever_a_reader_pages_and_begins_to_follow_it_ends_with_the_same_rows() {
    let last = story().len() as u64;
    for (written, page_events) in (0..story().len()).flat_map(|written| [(written, 1), (written, 4)]) {
        let (stream, mut events) = (open("conversations/c").await, story());
        write(&stream, events.drain(..written)).await;
        let mut reader = Reader::default();
        let mut seen = reader.read_all(&stream, page_events).await;
        let open_from = reader.0.values().find(|row| row.is_open).map(|row| row.offset);
        let mut updates = pin!(feed::follow(&stream, seen, open_from));
        for event in events {
            write(&stream, [event]).await;
            let Update::Rows(offset, rows) = updates.next().await.unwrap().unwrap() else {
                panic!("no rows")
            };
            reader.add(rows);
            seen = offset;
        }
        let mut whole = Reader::default();
        whole.read_all(&stream, 100).await;
        assert_eq!(reader.seen(), whole.seen(), "after {written} events, in pages of {page_events}");
        assert_eq!((seen, reader.seen().1), (last, Vec::from_iter(1..=last)));
    }
}

#[tokio::test(start_paused = true)]
async fn live_text_is_an_overlay_that_resends_only_its_last_block_and_a_removal_ends_the_feed() {
    let stream = open("conversations/c").await;
    write(&stream, [message("one"), requested(1), started(2, 1)]).await;
    let mut updates = pin!(feed::follow(&stream, 3, Some(1)));
    for (at, text, kept, shown) in [(0, "a\n\nb", 0, json!([["a"], ["b"]])), (4, "é", 1, json!([["bé"]]))] {
        stream.live(2, 1).publish(&Frame { at, text: text.to_owned() }).await;
        let Update::Overlay(overlay) = updates.next().await.unwrap().unwrap() else { panic!("no overlay") };
        let blocks = Value::from_iter(overlay.markdown.iter().map(|block| json!(block)["children"].clone()));
        assert_eq!((overlay.offset, overlay.attempt, overlay.kept, blocks), (2, 1, kept, shown));
    }
    write(&stream, [started(2, 2)]).await;
    assert!(matches!(updates.next().await, Some(Ok(Update::Rows(4, _)))));
    stream.live(2, 1).publish(&Frame { at: 6, text: "from a former owner".to_owned() }).await;
    assert!(tokio::time::timeout(Duration::from_secs(5), updates.next()).await.is_err());

    stream.remove("test", None).await.unwrap();
    assert_eq!(updates.next().await.unwrap().unwrap(), Update::Removed);
    assert!(updates.next().await.is_none());
    assert!(feed::page(&stream, None, 100).await.unwrap().rows.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_channels_bookkeeping_is_routine_unless_it_failed() {
    let stream = open("conversations/slack/c").await;
    let outcomes = [json!({"succeeded": {}}), json!({"failed": {"code": "x", "message": "y"}})];
    write(&stream, outcomes.map(|outcome| ("channel/post-settled", json!({"outcome": outcome})))).await;
    write(&stream, [("channel/posts-lapsed", json!({"through": 2}))]).await;
    let rows = json!(feed::page(&stream, None, 100).await.unwrap().rows);
    assert_eq!(
        [&rows[0]["is_routine"], &rows[1]["is_routine"], &rows[2]["is_routine"]],
        [true, false, false]
    );
}

#[tokio::test(start_paused = true)]
async fn an_apps_stream_has_no_chat_rows_whatever_its_events_are_named() {
    let stream = open("app/orders/17").await;
    write(&stream, [message("one")]).await;
    let rows = feed::page(&stream, None, 100).await.unwrap().rows;
    assert!(matches!(&rows[..], [Row { content: Content::Events(run), .. }] if !run.is_routine));
}

#[tokio::test(start_paused = true)]
async fn a_timeline_shows_the_retry_the_takeover_and_the_wait_for_a_person() {
    let stream = open("conversations/c").await;
    write(&stream, story()).await;
    let drawn = timeline::of(&stream, 1).await.unwrap().unwrap();
    let spans = drawn.lanes.iter().flat_map(|lane| {
        lane.spans.iter().map(|span| {
            let seconds = span.to.unwrap().since(span.from).as_secs();
            format!("{:?} {:?} {:?} {seconds}", lane.kind, span.phase, span.end)
        })
    });
    let expected = [
        "Queue Waiting None 1",
        "Model Waiting None 1",
        "Model Attempt Some(Failed) 1",
        "Model Backoff None 1",
        "Model Attempt Some(TakenOver) 1",
        "Model Attempt Some(Succeeded) 1",
        "Tool Person Some(Approved) 1",
        "Tool Waiting None 1",
        "Tool Attempt Some(Uncertain) 1",
        "Model Waiting None 1",
        "Model Attempt Some(Succeeded) 1",
    ];
    assert_eq!(Vec::from_iter(spans), expected);
    assert_eq!((drawn.lanes[1].usage.unwrap().total(), drawn.turn.usage.unwrap().total()), (10, 20));
    for no_turn in [0, 2, 15, 99] {
        assert!(timeline::of(&stream, no_turn).await.unwrap().is_none());
    }
}

/// Returns a turn that an agent's code answers. It waits for a worker, loses one, waits for a signal, and is held for
/// another build.
fn story_of_code() -> Vec<Written> {
    let claimed =
        |worker: &str| ("work/claimed", json!({"work": 2, "worker": worker, "build": "b", "nonce": "n"}));
    let released = |reason: Value| ("work/released", json!({"work": 2, "reason": reason}));
    let begun = |kind: &str, name: &str| {
        ("work/step-begun", json!({"run": 2, "key": kind, "kind": kind, "name": name}))
    };
    let finished = |step: u64, text: &str| {
        ("work/step-finished", json!({"step": step, "outcome": {"succeeded": null}, "text": text}))
    };
    let unclaimed = ("work/unclaimed", json!({"work": 2, "name": "a"}));
    let usage = json!({"input_tokens": 7, "output_tokens": 3});
    vec![
        message("one"),
        ("work/run-begun", json!({"turns": [1], "agent": "a", "revision": 1})),
        unclaimed.clone(),
        claimed("first"),
        begun("model", ""),
        released(json!("lapsed")),
        claimed("second"),
        begun("model", ""),
        ("agent/tokens-spent", json!({"request": 8, "attempt": 1, "model": "openai/m", "usage": usage})),
        finished(8, "Looking"),
        begun("signal", "paid"),
        released(json!({"parked": {"steps": [11]}})),
        ("work/signal", json!({"name": "paid"})),
        claimed("third"),
        released(json!({"held": {"error": {"code": "step_changed", "message": "y"}}})),
        unclaimed,
        claimed("fourth"),
        finished(11, ""),
        ("work/run-ended", json!({"run": 2, "text": "Paid", "output": {"cents": 5}})),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_turn_of_code_says_what_it_waits_for_and_its_feed_and_timeline_show_its_steps() {
    let stream = open("conversations/c").await;
    let (turns, mut waits) = (Turns(stream.clone()), Vec::new());
    for (offset, event) in (1..).zip(story_of_code()) {
        write(&stream, [event]).await;
        let turn = turns.get(1).await.unwrap().unwrap();
        assert_eq!(turn.status == Status::Waiting, !turn.waiting_for.is_empty());
        waits.extend(turn.waiting_for.iter().map(|wait| json!([offset, wait])));
    }
    let signal = json!({"kind": "signal", "name": "paid"});
    let held = json!({"kind": "worker", "name": "a", "error": {"code": "step_changed", "message": "y"}});
    let expected =
        json!([[3, {"kind": "worker", "name": "a"}], [12, signal], [13, signal], [15, held], [16, held]]);
    assert_eq!(json!(waits), expected);
    let turn = json!(turns.get(1).await.unwrap().unwrap());
    assert_eq!(
        json!([turn["status"], turn["text"], turn["output"], turn["model"], turn["usage"]["input_tokens"]]),
        json!(["succeeded", "Looking\n\nPaid", {"cents": 5}, "openai/m", 7])
    );

    let rows = json!(feed::page(&stream, None, 100).await.unwrap().rows);
    let shown: Vec<_> = rows.as_array().unwrap().iter().filter(|row| row["is_routine"] != true).collect();
    let kinds: Vec<_> = shown.iter().map(|row| &row["kind"]).collect();
    assert_eq!(kinds, ["message", "reply", "events", "reply", "wait", "events", "events", "reply", "ended"]);
    assert_eq!((&shown[3]["markdown"][0]["children"][0], &shown[4]["wait"]), (&json!("Looking"), &signal));
    assert!(shown.iter().all(|row| row["is_open"] == false));

    let drawn = timeline::of(&stream, 1).await.unwrap().unwrap();
    let spans = drawn.lanes.iter().flat_map(|lane| {
        lane.spans
            .iter()
            .map(|span| format!("{:?} {:?} {:?} {:?}", lane.kind, span.phase, span.end, span.worker))
    });
    let expected = [
        "Queue Waiting None None",
        "Code Waiting None None",
        r#"Code Attempt Some(TakenOver) Some("first")"#,
        "Code Waiting None None",
        r#"Code Attempt None Some("second")"#,
        "Code Parked None None",
        r#"Code Attempt Some(Failed) Some("third")"#,
        "Code Waiting None None",
        r#"Code Attempt Some(Succeeded) Some("fourth")"#,
        "Model Running Some(TakenOver) None",
        "Model Running Some(Succeeded) None",
        "Signal Parked Some(Succeeded) None",
    ];
    assert_eq!(Vec::from_iter(spans), expected);
}
