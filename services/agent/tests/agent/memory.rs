//! Model calls with files, under a budget of memory.

use std::num::NonZeroU32;

use everturn_agent::{model, provider::CallLimits};
use everturn_contracts::{
    agent::Agent,
    conversation::{Created, File, Message},
    tool::Tool,
};
use everturn_sdk::{Blob, StreamId, testkit::simulate};

use crate::world::{MINUTE, World, tool};

const PHOTO_BYTES: usize = 100_000;

async fn send_photo(world: &World<'_>, conversation: usize) -> (StreamId, Blob) {
    let stream = world.sim.stream(&format!("conversations/{conversation}"));
    world.sim.append(&stream, Created {}).await;
    let photo = [&b"\xFF\xD8\xFF\xE0"[..], &vec![7; PHOTO_BYTES]].concat();
    let blob = world.sim.journal().stream(&stream).put_blob(&photo.into()).await.unwrap();
    let file = File { name: "photo.jpg".to_owned(), media_type: "image/jpeg".to_owned(), blob: blob.clone() };
    world.sim.append(&stream, Message { files: vec![file], ..Message::new("What is this?") }).await;
    (stream, blob)
}

/// Returns how many files the model was shown in each request.
fn files_shown(world: &World<'_>) -> Vec<usize> {
    let count = |prompt: &model::Prompt| match &prompt.messages[0] {
        model::Message::User { files, .. } => files.len(),
        model::Message::Assistant(_) => 0,
    };
    world.model.prompts.lock().iter().map(count).collect()
}

#[test]
fn turns_with_photos_wait_for_memory_and_all_are_answered() {
    simulate(async |sim| {
        // This leaves 1.9 MiB for requests, each of which takes four times its photo.
        sim.limit_memory(38 << 20);
        let world = World::new(sim).await;
        for conversation in 0..10 {
            send_photo(&world, conversation).await;
        }
        assert!((2..=4).contains(&world.calls()), "{} calls began", world.calls());
        sim.advance(MINUTE).await;
        assert_eq!(files_shown(&world), [1; 10]);
        assert_eq!(sim.budget().work().held(), 0);
    });
}

#[test]
fn the_schemas_of_a_requests_tools_count_too() {
    simulate(async |sim| {
        sim.limit_memory(38 << 20);
        let world = World::new(sim).await;
        let parameters = serde_json::json!({"type": "object", "description": "x".repeat(40_000)});
        world.equip(Agent::default(), [("large", Tool { parameters: Some(parameters), ..tool() })]).await;
        for conversation in 0..6 {
            let stream = sim.stream(&format!("conversations/{conversation}"));
            sim.append(&stream, Created {}).await;
            sim.append(&stream, Message::new("hi")).await;
        }
        assert!((1..=3).contains(&world.calls()), "{} calls began", world.calls());
        sim.advance(MINUTE).await;
        let prompts = world.model.prompts.lock().clone();
        assert_eq!(prompts.iter().filter(|prompt| prompt.functions[0].name == "large").count(), 6);
    });
}

#[test]
fn a_call_that_waits_for_its_provider_has_not_loaded_its_files() {
    simulate(async |sim| {
        let limits = CallLimits { openai_max_calls: NonZeroU32::new(1), ..CallLimits::default() };
        let world = World::limited(sim, limits).await;
        send_photo(&world, 0).await;
        let (waiting, photo) = send_photo(&world, 1).await;
        assert_eq!(world.calls(), 1);
        // A call that had loaded its photo would still show it.
        sim.journal().stream(&waiting).discard_blob(&photo).await.unwrap();
        sim.advance(MINUTE).await;
        assert_eq!(files_shown(&world), [1, 0]);
    });
}
