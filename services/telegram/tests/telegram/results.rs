//! These tests cover the results that are the user's to see, and the progress of background calls.

use everturn_contracts::calls::{Handling, Progress, Progressed, ToolCall, ToolResult};
use everturn_fakes::telegram::Fault;
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{MINUTE, SECOND, World};

async fn call(world: &World<'_>, handling: Handling) -> u64 {
    let request = ToolCall { handling, ..world.step(&world.chat, "", "export").await };
    world.sim.append(&world.chat, request).await
}

async fn report(world: &World<'_>, call: u64, fraction: f64) {
    let progress = Progress { message: Some("Reading *all*".to_owned()), fraction: Some(fraction) };
    world.sim.append(&world.chat, Progressed { call, progress }).await;
}

#[test]
fn a_result_is_shown_only_if_its_tool_or_the_result_says_so() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("hi").await;
        for (show_result, for_user, text) in [
            (false, false, "private"),
            (true, false, r#"{"a": "*b*"}"#),
            (false, true, "**Done**"),
            (true, true, " "),
        ] {
            let call = call(&world, Handling { show_result, ..Handling::default() }).await;
            world.succeed(&world.chat, call, ToolResult { for_user, ..text.to_owned().into() }).await;
        }
        sim.advance(5 * SECOND).await;
        assert_eq!(world.posted(), [r#"{"a": "*b*"}"#, "Done"]);
    });
}

#[test]
fn an_image_goes_as_a_photo_or_else_as_a_document_and_a_refused_file_leaves_a_note() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("hi").await;
        world.telegram.fail_next("sendPhoto", Fault::Error(400, "Bad Request: PHOTO_INVALID_DIMENSIONS"));
        let long = "x".repeat(1025);
        let files = [
            world.file("tall.png", "image/png", "1").await,
            world.file("empty.csv", "text/csv", "").await,
            world.file("cat.jpg", "image/jpeg", "2").await,
            world.file("\"é\"\r\n.csv", "text/csv", "--3\r\n").await,
        ];
        for (text, files) in [(long.as_str(), &files[..3]), ("[Sent to the user: a.csv.]", &files[3..])] {
            let result = ToolResult { files: files.to_vec(), for_user: true, ..text.to_owned().into() };
            world.succeed(&world.chat, call(&world, Handling::default()).await, result).await;
        }
        sim.advance(20 * SECOND).await;

        let sent = Vec::from_iter(world.telegram.posts().into_iter().map(|post| (post.text, post.file)));
        let wanted = json!([
            [long, null],
            ["", ["tall.png", "1"]],
            ["(The file empty.csv could not be sent here.)", null],
            ["", ["cat.jpg", "2"]],
            ["", ["_é___.csv", "--3\r\n"]],
        ]);
        assert_eq!(json!(sent), wanted);
        assert_eq!(world.telegram.calls("sendPhoto").len(), 2);
    });
}

#[test]
fn progress_is_one_quiet_message_that_is_edited_seldom_and_holds_up_no_reply() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.ask("export it").await;
        let call = call(&world, Handling { background: true, ..Handling::default() }).await;
        report(&world, call, 0.0).await;
        report(&world, call, 0.01).await;
        world.answer(&world.chat, "Begun.").await;
        assert_eq!(world.posted(), ["export: Reading *all* (1%)", "Begun."]);
        assert_eq!(world.telegram.calls("sendMessage")[0].arguments["disable_notification"], true);

        for step in 1..=20 {
            report(&world, call, f64::from(step) / 40.0).await;
            sim.advance(SECOND).await;
        }
        sim.advance(MINUTE).await;
        assert_eq!(world.posted()[0], "export: Reading *all* (50%)");
        assert!(world.telegram.calls("editMessageText").len() <= 6);
        assert!(sim.owed().await.is_empty());
    });
}

#[test]
fn whatever_crashes_a_background_calls_result_is_shown_and_a_call_that_never_reported_gets_no_line() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.ask("export it").await;
        sim.advance(5 * SECOND).await;
        let handling = Handling { background: true, show_result: true, ..Handling::default() };
        let (loud, quiet) = (call(&world, handling.clone()).await, call(&world, handling).await);
        report(&world, loud, 0.5).await;
        sim.advance(20 * SECOND).await;
        world.succeed(&world.chat, quiet, String::new().into()).await;
        world.succeed(&world.chat, loud, "7 rows".to_owned().into()).await;
        sim.advance(20 * SECOND).await;
        sim.replay(&[&world.chat]).await;

        let mut posted = world.posted();
        posted.dedup();
        // A report whose sending was in doubt stays behind as it was.
        posted.retain(|text| !text.ends_with("(50%)"));
        assert_eq!(posted, ["export: done", "7 rows"]);
    });
}
