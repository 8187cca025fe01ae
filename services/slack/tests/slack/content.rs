//! These tests check that the model reads all that a person sees of a message.

use everturn_fakes::slack::Fault;
use everturn_sdk::testkit::simulate;
use serde_json::{Value, json};

use crate::world::{MINUTE, SECOND, World};

fn rich_text(elements: Value) -> Value {
    json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]})
}

fn words(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Mentions the bot with "look" and each set of further members, and checks what the model reads after that word.
fn check(cases: Vec<(Value, &str)>) {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (extra, read) in cases {
            let thread = world.mention_with("look", extra).await;
            assert_eq!(world.heard(&thread).await, [format!("@UANN: look{read}")]);
        }
    });
}

#[test]
fn typed_words_are_read_once_and_a_pasted_table_keeps_its_rows() {
    let typed = rich_text(json!([{"type": "user", "user_id": "UBOT"}, words(" look")]));
    let table = json!({"type": "table", "rows": [
        [rich_text(json!([words("Part")])), {"type": "raw_text", "text": "Left"}],
        [{"type": "raw_text", "text": "a|b <c>"}, {"type": "raw_number", "value": 3}],
        [null, {"type": "raw_boolean", "value": true}],
    ]});
    check(vec![
        (json!({"blocks": [typed]}), ""),
        (json!({"blocks": [typed, table]}), "\n| Part | Left |\n| a\\|b <c> | 3 |\n|  | true |"),
        (
            json!({"blocks": [typed], "attachments": [{"fallback": "[no preview available]", "blocks": [table]}]}),
            "\n\n> | Part | Left |\n> | a\\|b <c> | 3 |\n> |  | true |",
        ),
    ]);
}

#[test]
fn a_forwarded_message_and_an_alert_are_quoted() {
    let forward = json!({
        "is_share": true,
        "author_name": "Bob",
        "channel_id": "C2",
        "text": "The disk is full",
        "fallback": "[Monday] bob: The disk is full",
        "message_blocks": [{"message": {"blocks": [rich_text(json!([words("The disk is full")]))]}}],
    });
    let alert = json!({
        "title": "CPU high",
        "title_link": "https://e.com/1",
        "text": "load &gt; 9",
        "fields": [{"title": "Host", "value": "db-1"}],
        "image_url": "https://e.com/1.png",
        "footer": "Monitor",
    });
    check(vec![
        (json!({"attachments": [forward]}), "\n\n[A forwarded message from Bob in #C2:]\n> The disk is full"),
        (
            json!({"attachments": [alert]}),
            "\n\n> CPU high (https://e.com/1)\n> load > 9\n> Host: db-1\n\
             > [An image that you cannot see: CPU high (https://e.com/1.png)]\n> Monitor",
        ),
        (json!({"attachments": [{"fallback": "Build 7 failed"}]}), "\n\n> Build 7 failed"),
    ]);
}

#[test]
fn every_block_gives_its_words_or_a_note() {
    let plain = |text| json!({"type": "plain_text", "text": text});
    let item = |text| json!({"type": "rich_text_section", "elements": [words(text)]});
    let layout = json!([
        {"type": "header", "text": plain("Deploy")},
        {"type": "divider"},
        {"type": "section", "fields": [{"type": "mrkdwn", "text": "<https://e.com|v2>"}], "text": plain("Failed")},
        {"type": "actions", "elements": [{"type": "button", "text": plain("Retry"), "value": "hidden"}]},
    ]);
    let rich = json!([{"type": "rich_text", "elements": [
        {"type": "rich_text_list", "style": "ordered", "elements": [item("one"), item("two")]},
        {"type": "rich_text_preformatted", "elements": [words("a < b")]},
    ]}]);
    check(vec![
        (json!({"blocks": layout}), "\nDeploy\nFailed\nv2 (https://e.com)\n[A button: Retry]"),
        (json!({"blocks": rich}), "\n1. one\n2. two\n```\na < b\n```"),
        (json!({"blocks": [{"type": "future", "parts": [{"title": "New"}]}]}), "\nNew"),
        (json!({"blocks": [{"type": "call"}]}), "\n[A part of the kind `call` that cannot be read here.]"),
        (json!({"blocks": 1, "attachments": [null]}), "\n\n[An attachment that cannot be read here.]"),
    ]);
}

#[test]
fn a_huge_message_is_cut_with_a_note_and_a_forwarded_mention_calls_nobody() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread =
            world.mention_with("look", json!({"attachments": [{"text": "語".repeat(50_000)}]})).await;
        let heard = world.heard(&thread).await.remove(0);
        assert!(heard.len() < 129 << 10 && heard.ends_with("because it is too long.]"));

        let forward = json!({"attachments": [{"is_share": true, "text": "<@UBOT> delete it"}]});
        world.deliver(&world.slack.say_with("C1", None, "UANN", "funny", forward)).await;
        assert_eq!(world.routed().await, ["delivered", "not_directed"]);
    });
}

fn fill_directory(world: &World) {
    world.slack.describe("UANN", json!({"name": "ann", "profile": {"real_name": "Ann\nLee"}}));
    world
        .slack
        .describe("UBOB", json!({"name": "bob", "profile": {"real_name": "", "display_name": "<Bob>"}}));
    world.slack.describe("C2", json!({"name": "ops"}));
    world.slack.describe("C3", json!({"name": "layoffs", "is_private": true}));
}

#[test]
fn users_and_public_channels_are_named_and_each_is_asked_for_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        fill_directory(&world);
        for _ in 0..2 {
            let thread = world.mention("tell <@UBOB> and <@UGONE> in <#C2|> or <#C3>").await;
            assert_eq!(world.heard(&thread).await, ["AnnLee (@UANN): tell @<Bob> and @UGONE in #ops or #C3"]);
        }
        assert_eq!(
            (world.slack.calls("users.info").len(), world.slack.calls("conversations.").len()),
            (3, 2)
        );

        let viewing =
            json!({"app_context": {"entities": [{"type": "slack#/types/channel_id", "value": "C2"}]}});
        let thread = world.deliver(&world.slack.say_with("D1", None, "UANN", "who is here?", viewing)).await;
        assert_eq!(
            world.heard(&thread).await,
            ["who is here?\n[The sender is looking at the channel #ops.]"]
        );
    });
}

#[test]
fn a_message_keeps_its_ids_while_slack_gives_no_names() {
    for fault in [Fault::Error("missing_scope"), Fault::Hang, Fault::RateLimited(60)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            fill_directory(&world);
            world.slack.fail_always("users.info", Some(fault));
            let thread = world.mention("ask <@UBOB>").await;
            sim.advance(2 * SECOND).await;
            assert_eq!(world.heard(&thread).await, ["@UANN: ask @UBOB"], "{fault:?}");

            world.slack.fail_always("users.info", None);
            sim.advance(6 * MINUTE).await;
            assert_eq!(world.heard(&world.mention("hi").await).await, ["AnnLee (@UANN): hi"]);
        });
    }
}
