//! These tests check that all which a person sees in a message reaches the model, or leaves a note.

use everturn_contracts::conversation::Policy;
use everturn_fakes::telegram::BOT_ID;
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::{Value, json};

use crate::world::{ANN, GROUP, SECOND, World, holding};

fn picture(world: &World<'_>, chat: i64, album: &str, content: &str) -> Value {
    let fields = json!({"media_group_id": album, "photo": [world.telegram.upload(content, content)]});
    holding(world.telegram.say(chat, ANN, ""), fields)
}

#[test]
fn whatever_crashes_an_album_in_a_group_is_one_message_in_its_senders_order() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let mut album = ["a", "bb", "ccc"].map(|content| picture(&world, GROUP, "1", content));
        album[1]["message"]["caption"] = "@everturn_bot which is best?".into();
        for update in [&album[2], &album[0], &world.telegram.say(GROUP, ANN, "/ask and why"), &album[1]] {
            world.store(update).await;
        }
        sim.advance(30 * SECOND).await;
        sim.replay(&[&world.router(GROUP)]).await;

        let messages = world.messages(&sim.stream("conversations/telegram/bot:-100")).await;
        let shown =
            messages.iter().map(|it| (&it.text, Vec::from_iter(it.files.iter().map(|file| file.blob.bytes))));
        let wanted =
            json!([["Pat (11): @everturn_bot which is best?", [1, 2, 3]], ["Pat (11): /ask and why", []]]);
        assert_eq!(json!(Vec::from_iter(shown)), wanted);
    });
}

#[test]
fn an_album_that_trickles_in_is_waited_for_and_another_album_stays_apart() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (album, content) in [("1", "a"), ("1", "b"), ("1", "c"), ("1", "d"), ("2", "e"), ("2", "f")] {
            world.deliver(&picture(&world, ANN, album, content)).await;
        }
        sim.advance(10 * SECOND).await;
        assert_eq!(Vec::from_iter(world.messages(&world.chat).await.iter().map(|it| it.files.len())), [4, 2]);
        assert_eq!(world.contents_kept().await, 0);
    });
}

#[test]
fn each_kind_of_content_is_put_into_words() {
    let bob = json!({"id": 12, "is_bot": false, "first_name": "Bob", "last_name": "Lee"});
    let here = json!({"latitude": 51.5, "longitude": -0.12});
    let entity = |kind, offset, length| json!({"type": kind, "offset": offset, "length": length, "url": "https://e.com/"});
    let cases = [
        (
            json!({"text": "😀 old, see this", "entities": [entity("strikethrough", 3, 3), entity("text_link", 12, 4)]}),
            "😀 ~~old~~, see [this](https://e.com/)",
        ),
        (
            json!({"text": "ab", "entities": [entity("text_link", 0, 2), entity("strikethrough", 0, 2), entity("pre", 9, 9)]}),
            "[~~ab~~](https://e.com/)```\n\n```",
        ),
        (
            json!({"text": "Pay", "forward_origin": {"type": "user", "sender_user": bob}}),
            "[Forwarded from Bob Lee:]\nPay",
        ),
        (json!({"text": "Pay", "forward_origin": {"sender_user_name": "X"}}), "[Forwarded from X:]\nPay"),
        (
            json!({"text": "True?", "reply_to_message": {"from": bob, "text": "It is\"]\nfree"}}),
            "[In reply to Bob Lee: \"It is\\\"]\\nfree\"]\nTrue?",
        ),
        (
            json!({"text": "Why?", "quote": {"text": "two"}, "reply_to_message": {"from": {"id": BOT_ID}, "text": "one two"}}),
            "[In reply to you: \"two\"]\nWhy?",
        ),
        (
            json!({"text": "See", "quote": {"text": "Sale"}, "external_reply": {"origin": {"chat": {"title": "News"}}}}),
            "[In reply to News: \"Sale\"]\nSee",
        ),
        (
            json!({"text": "Hi", "reply_to_message": {"from": bob, "forum_topic_created": {"name": "T"}}}),
            "Hi",
        ),
        (
            json!({"text": "Hi", "link_preview_options": {"url": "https://e.com/"}}),
            "Hi\n[A preview of https://e.com/]",
        ),
        (
            json!({"text": "Ad", "reply_markup": {"inline_keyboard": [[{"text": "Buy", "url": "https://e.com/"}]]}}),
            "Ad\n[Buttons: Buy, https://e.com/]",
        ),
        (json!({"sticker": {"emoji": "👍"}}), "[A sticker: 👍]"),
        (json!({"dice": {"emoji": "🎲", "value": 4}}), "[A throw of 🎲: 4]"),
        (json!({"contact": {"first_name": "Bob", "phone_number": "+1555"}}), "[A contact: Bob, +1555]"),
        (json!({"location": here}), "[A location: latitude 51.5, longitude -0.12]"),
        (
            json!({"location": here, "venue": {"location": here, "title": "Inn", "address": "1 Road"}}),
            "[A place: Inn, 1 Road, at latitude 51.5, longitude -0.12]",
        ),
        (
            json!({"poll": {"question": "Tea?", "options": [{"text": "Yes", "voter_count": 2}, {"text": "No", "voter_count": 0}]}}),
            "[A poll: Tea? Options: Yes (votes: 2); No (votes: 0)]",
        ),
        (
            json!({"checklist": {"title": "Trip", "tasks": [{"text": "Pack", "completion_date": 5}, {"text": "Go"}]}}),
            "[A checklist, Trip: Pack (done); Go]",
        ),
        (
            json!({"caption": "Listen", "audio": {"title": "Song"}}),
            "Listen\n[The message holds a recording (Song), which cannot be shown here.]",
        ),
        (
            json!({"animation": {}, "document": {"file_id": "gif"}}),
            "[The message holds an animation, which cannot be shown here.]",
        ),
        (
            json!({"rich_message": {"blocks": [
                {"type": "paragraph", "text": ["See ", {"type": "url", "text": "this", "url": "https://e.com/"}]},
                {"type": "list", "items": [{"label": "1.", "blocks": [{"type": "paragraph", "text": "One"}]}]},
                {"type": "table", "cells": [[{"text": "a"}, {"text": "b"}]]},
            ]}}),
            "See [this](https://e.com/)\n1. One\na | b",
        ),
    ];
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (fields, text) in cases {
            world.deliver(&holding(world.ann_says(""), fields)).await;
            assert_eq!(world.heard(&world.chat).await.pop().unwrap(), text);
        }
    });
}

#[test]
fn a_reply_brings_the_photo_that_it_is_about() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let original =
            json!({"from": {"id": 13, "first_name": "Sam"}, "photo": [world.telegram.upload("p", "abc")]});
        let fields = json!({"text": "@everturn_bot what is this?", "reply_to_message": original});
        world.deliver(&holding(world.telegram.say(GROUP, ANN, ""), fields)).await;
        let message = world.messages(&world.latest(GROUP).await).await.remove(0);
        assert_eq!(message.text, "Pat (11): [In reply to Sam.]\n@everturn_bot what is this?");
        assert_eq!(message.files[0].blob.bytes, 3);
    });
}

#[test]
fn an_unknown_kind_leaves_a_note_that_starts_no_turn_and_a_moving_location_leaves_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.deliver(&holding(world.ann_says(""), json!({"hologram": {}}))).await;
        let live = holding(
            world.ann_says(""),
            json!({"location": {"latitude": 1, "longitude": 2, "live_period": 60}}),
        );
        world.deliver(&json!({"update_id": 99, "edited_message": live["message"]})).await;
        let [note] = &world.messages(&world.chat).await[..] else { panic!("not one") };
        assert!(note.policy == Policy::Context && note.text.contains("\"hologram\""));
    });
}
