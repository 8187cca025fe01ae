//! These tests cover what is sent besides the agent's words: a person's reply, files and progress.

use everturn_contracts::{
    approval::Decider,
    calls::{Progress, Progressed},
    conversation::File,
    handoff::Replied,
};
use everturn_fakes::slack::Fault;
use everturn_sdk::testkit::{crash_at_every_step, simulate};
use serde_json::json;

use crate::world::{MINUTE, SECOND, Thread, World};

/// A person replies with two files, which have their own names as content.
async fn send_files(world: &World<'_>, thread: &Thread) {
    let (stream, mut files) = (world.sim.journal().stream(&thread.stream), Vec::new());
    for name in ["a.csv", "b.csv"] {
        let blob = stream.put_blob(&name.into()).await.unwrap();
        files.push(File { name: name.to_owned(), media_type: "text/csv".to_owned(), blob });
    }
    let by = Decider { token: "admin".to_owned(), user: None };
    let reply = Replied { text: "Here.".to_owned(), files, name: Some("Sam".to_owned()), by };
    world.sim.append(&thread.stream, reply).await;
}

fn both_files() -> Vec<(String, Vec<u8>)> {
    ["a.csv", "b.csv"].map(|name| (name.to_owned(), name.into())).into()
}

#[test]
fn no_crash_loses_or_repeats_a_persons_reply_or_its_files() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("hi").await;
        sim.advance(5 * SECOND).await;
        send_files(&world, &thread).await;
        sim.advance(30 * SECOND).await;

        assert_eq!(world.posted(), ["*Sam*:\nHere.", "", ""]);
        assert_eq!(world.slack.shared_files(), both_files());
        assert!(world.slack.posts().iter().all(|post| post.thread_ts.as_ref() == Some(&thread.ts)));
    });
}

#[test]
fn a_file_in_doubt_is_shared_once_even_if_its_like_was_shared_before() {
    for fault in [Fault::ActThenHang, Fault::Hang] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.mention("hi").await;
            for _ in 0..2 {
                world.slack.fail_next("files.completeUploadExternal", fault);
                send_files(&world, &thread).await;
                sim.advance(MINUTE).await;
            }
            assert_eq!(world.slack.shared_files(), [both_files(), both_files()].concat(), "{fault:?}");
            world.replay(&thread).await;
        });
    }
}

#[test]
fn a_file_that_slack_will_not_take_leaves_a_note() {
    for fault in [Fault::Error("missing_scope"), Fault::Status(500)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let thread = world.mention("hi").await;
            world.slack.fail_always("files.getUploadURLExternal", Some(fault));
            send_files(&world, &thread).await;
            sim.advance(5 * MINUTE).await;
            let notes = ["a.csv", "b.csv"].map(|name| format!("(The file {name} could not be sent here.)"));
            assert_eq!(world.posted()[1..], notes, "{fault:?}");
        });
    }
}

#[test]
fn whatever_crashes_a_background_calls_progress_stays_in_one_message() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let thread = world.mention("export it").await;
        sim.advance(5 * SECOND).await;
        let mut request = world.call_of(&thread, "export", json!({})).await;
        request.handling.background = true;
        let call = sim.append(&thread.stream, request).await;
        for message in ["Reading", "Writing <!here>"] {
            let progress = Progress { message: Some(message.to_owned()), fraction: None };
            sim.append(&thread.stream, Progressed { call, progress }).await;
            sim.advance(20 * SECOND).await;
        }
        let [shown] = &world.posted()[..] else { panic!("not one message") };
        assert!(shown.contains("Writing &lt;!here&gt;"), "{shown}");
    });
}
