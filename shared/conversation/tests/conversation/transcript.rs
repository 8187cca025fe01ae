//! The transcript, read in pages and as a stream.
#![allow(clippy::unwrap_used)]

use std::{collections::BTreeSet, pin::pin, time::Duration};

use everturn_base::{Author, StoredEvent, limits};
use everturn_contracts::overview::Overview;
use everturn_conversation::{
    copying::{Fork, Forking, OpenWork},
    feed,
    transcript::{self, Item, Paging, Position, Update},
};
use everturn_journal::{Folded, Frame, Stream};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::{
    events::{commit, message, open, replied, requested, started},
    stories::{SECRET, Story},
};

fn paging(limit: usize, is_backward: bool) -> Paging {
    Paging { cursor: None, limit, is_backward, has_context: true }
}

/// Reads every page, and returns the items with the first page's position.
async fn read_all(stream: &Stream, mut paging: Paging) -> (Vec<Item>, Position) {
    let (mut items, mut position) = (Vec::new(), None);
    loop {
        let page = transcript::page(stream, paging).await.unwrap();
        assert!(page.items.len() <= paging.limit);
        let at = if paging.is_backward { 0 } else { items.len() };
        items.splice(at..at, page.items);
        let first = *position.get_or_insert(page.position);
        paging.cursor = page.next;
        if page.next.is_none() {
            return (items, first);
        }
    }
}

async fn whole(stream: &Stream) -> Vec<Item> {
    read_all(stream, paging(1000, false)).await.0
}

async fn holding(story: &Story) -> Stream {
    let stream = open("conversations/c").await;
    commit(&stream, story.events.clone()).await;
    stream
}

/// Applies the updates that are ready as a page would, and returns them.
async fn catch_up(
    updates: &mut (impl futures::Stream<Item = everturn_journal::Result<(Position, Update)>> + Unpin),
    (items, position): &mut (Vec<Item>, Position),
) -> Vec<Update> {
    let mut seen = Vec::new();
    while let Ok(Some(next)) = tokio::time::timeout(Duration::from_millis(100), updates.next()).await {
        let (at, update) = next.unwrap();
        *position = at.to_string().parse().unwrap();
        match &update {
            Update::Message(item) => {
                items.retain(|known| known.id != item.id);
                items.extend((!item.is_empty()).then(|| (**item).clone()));
                items.sort_by(|one, other| {
                    one.id.parse::<f64>().unwrap().total_cmp(&other.id.parse().unwrap())
                });
            }
            Update::Delta { id, text } => items.iter_mut().find(|item| item.id == *id).unwrap().text += text,
            _ => {}
        }
        seen.push(update);
    }
    seen
}

#[tokio::test(start_paused = true)]
async fn wherever_pages_begin_they_hold_all_that_was_said_once_and_nothing_unjudged() {
    for seed in 0..40 {
        let story = Story::new(seed, 8);
        let stream = holding(&story).await;
        let items = whole(&stream).await;
        let all = json!(items).to_string();
        let told =
            String::from_iter(items.iter().map(|item| {
                item.call.as_ref().and_then(|call| call.result.as_deref()).unwrap_or(&item.text)
            }));
        assert!(!all.contains(SECRET) && !all.contains("only for the model"), "seed {seed}: {all}");
        for words in &story.said {
            assert_eq!(told.matches(words).count(), 1, "seed {seed}: {words} in {all}");
        }
        for (limit, is_backward) in [(1, false), (1, true), (5, true)] {
            assert_eq!(
                read_all(&stream, paging(limit, is_backward)).await.0,
                items,
                "seed {seed}, {limit} a page"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_keeps_reconnecting_always_has_what_a_page_would_give() {
    for seed in 100..116 {
        let (story, stream) = (Story::new(seed, 6), open("conversations/c").await);
        let mut steady = read_all(&stream, paging(3, true)).await;
        let (mut flaky, mut updates) = (steady.clone(), pin!(transcript::follow(&stream, Some(steady.1))));
        for (index, event) in story.events.into_iter().enumerate() {
            commit(&stream, [event]).await;
            let mut seen = catch_up(&mut updates, &mut steady).await;
            if (index as u64).is_multiple_of(2 + seed % 9) {
                seen.extend(
                    catch_up(&mut pin!(transcript::follow(&stream, Some(flaky.1))), &mut flaky).await,
                );
                let page = read_all(&stream, paging(1000, true)).await;
                assert_eq!((&steady.0, &flaky.0), (&page.0, &page.0), "seed {seed}, event {index}");
                if index.is_multiple_of(3) {
                    flaky = page;
                }
            }
            assert!(!format!("{seen:?}").contains(SECRET), "seed {seed}: {seen:?}");
        }
    }
}

fn texts(items: &[Item]) -> Vec<&str> {
    items.iter().map(|item| item.text.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn live_text_joins_its_item_and_a_failed_attempt_is_withdrawn_even_from_a_reader_who_was_away() {
    let stream = open("conversations/c").await;
    let say = async |request, attempt, at, text: &str| {
        stream.live(request, attempt).publish(&Frame { at, text: text.to_owned() }).await;
    };
    commit(&stream, [message("hi"), requested(1), started(2, 1)]).await;
    say(2, 1, 0, "Wro").await;
    let mut reader = read_all(&stream, paging(9, true)).await;
    assert_eq!(texts(&reader.0), ["hi", "Wro"]);
    let (mut away, mut updates) = (reader.clone(), pin!(transcript::follow(&stream, Some(reader.1))));
    let first = catch_up(&mut updates, &mut reader).await;
    assert!(
        matches!(&first[..], [Update::Turn(_), Update::Conversation(_), Update::Message(_)]),
        "{first:?}"
    );
    say(2, 1, 3, "ng").await;
    assert_eq!(
        catch_up(&mut updates, &mut reader).await,
        [Update::Delta { id: "2".into(), text: "ng".into() }]
    );

    commit(&stream, [started(2, 2)]).await;
    catch_up(&mut updates, &mut reader).await;
    catch_up(&mut pin!(transcript::follow(&stream, Some(away.1))), &mut away).await;
    assert_eq!((texts(&reader.0), texts(&away.0)), (vec!["hi"], vec!["hi"]));

    commit(
        &stream,
        [
            replied(2, "One", json!([{"id": "c", "name": "t", "arguments": "{}"}])),
            requested(1),
            started(6, 1),
        ],
    )
    .await;
    catch_up(&mut updates, &mut reader).await;
    say(6, 1, 0, "Two").await;
    catch_up(&mut updates, &mut reader).await;
    assert_eq!((texts(&reader.0), reader.0[1].is_open), (vec!["hi", "One\n\nTwo"], true));

    stream.remove("test", None).await.unwrap();
    assert_eq!(catch_up(&mut updates, &mut reader).await, [Update::Removed]);
    assert!(whole(&stream).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_page_of_large_messages_ends_early_in_either_direction() {
    let (stream, text) = (open("conversations/c").await, "x".repeat(limits::PAGE_BYTES / 3));
    for _ in 0..5 {
        commit(&stream, [("conversation/message-received", json!({"text": text, "policy": "context"}))])
            .await;
    }
    for is_backward in [false, true] {
        let page = transcript::page(&stream, paging(100, is_backward)).await.unwrap();
        assert_eq!((page.items.len(), page.next.is_some()), (4, true));
    }
    let for_user =
        transcript::page(&stream, Paging { has_context: false, ..paging(100, false) }).await.unwrap();
    assert!(for_user.items.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_feed_has_rows_for_all_that_happens_and_no_result_passes_for_a_message() {
    let mut kinds = BTreeSet::new();
    for seed in 0..10 {
        let stream = holding(&Story::new(seed, 8)).await;
        for row in feed::page(&stream, None, 1000).await.unwrap().rows.iter().map(|row| json!(row)) {
            let written: Value = stream
                .event_at(row["offset"].as_u64().unwrap())
                .await
                .unwrap()
                .unwrap()
                .payload
                .decode()
                .unwrap();
            assert!(row["kind"] != "message" || written["result_of"].is_null(), "{row}");
            assert!(
                row["kind"] != "question" || (row["answered_by"].is_string() && row["is_open"] == false),
                "{row}"
            );
            kinds.insert(row["kind"].as_str().unwrap().to_owned());
        }
    }
    for kind in ["person_reply", "handoff", "ruling", "question", "result"] {
        assert!(kinds.contains(kind), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_ends_anywhere_leaves_no_turn_call_or_question_open() {
    for seed in 0..10 {
        let stream = holding(&Story::new(seed, 5)).await;
        let (mut work, mut folded) = (OpenWork::default(), Folded::<Overview>::default());
        for event in stream.read_page(0, 1000).await.unwrap() {
            // Only a processor's requests count as work.
            let event = StoredEvent { author: Author::Processor("agent".to_owned()), ..(*event).clone() };
            work.follow(stream.id(), &event);
            folded.apply(stream.id(), &event);
            let mut copy = folded.clone();
            for closing in work.close(stream.id(), &event, "test").unwrap() {
                copy.apply(stream.id(), &closing);
            }
            assert!(
                copy.state.turns.0.is_empty() && copy.state.calls.open.is_empty(),
                "seed {seed}, at {}",
                event.offset
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fork_keeps_the_messages_that_joined_its_turn_or_shared_a_persons_reply() {
    let joined = vec![
        message("one"),
        ("work/run-begun", json!({"turns": [1], "agent": "a", "revision": 1})),
        message("two"),
        ("agent/turns-joined", json!({"turns": [1, 3], "agent": "a", "run": 2})),
        ("work/run-ended", json!({"run": 2, "text": "Both"})),
    ];
    let by_hand = vec![
        message("one"),
        message("two"),
        ("conversation/replied", json!({"text": "Both", "by": {"token": "t"}})),
    ];
    for events in [joined, by_hand] {
        let source = open("conversations/c").await;
        commit(&source, events.into_iter().chain([message("later")])).await;
        let target =
            source.journal().stream(&everturn_contracts::conversation::stream("default", "f").unwrap());
        let fork = Fork { has_recorded_tools: false, source, turn: 1, model: None, instructions: None };
        assert_eq!(fork.make(&target).await.unwrap(), Forking::Made);
        assert_eq!(texts(&whole(&target).await), ["one", "two", "Both"]);
    }
}
