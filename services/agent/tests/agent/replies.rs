//! Replies that are held to a schema or are silent, and messages with files.

use everturn_agent::model;
use everturn_contracts::{
    agent::Agent,
    conversation::{File, Message},
    model::Finish,
    turns::Status,
};
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{Act, World, call, error_code, say};

#[test]
fn a_reply_that_fails_its_schema_is_asked_for_again_with_the_reason() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let schema = json!({"type": "object", "required": ["total"]});
        world.script([say(""), say(r#"{"sum": 1}"#), say(r#"{"total": 1}"#)]);
        let turn = world.ask(Message { response_schema: Some(schema.clone()), ..Message::new("add") }).await;
        assert_eq!((turn.text.as_str(), turn.output.unwrap().json()), (r#"{"total": 1}"#, r#"{"total": 1}"#));
        assert!(world.last_prompt()[1].contains(r#""total" is a required property"#));

        world.declare("default", Agent { response_schema: Some(schema), ..Agent::default() }).await;
        assert_eq!((error_code(&world.ask(Message::new("add")).await), world.calls()), ("reply_invalid", 6));
    });
}

#[test]
fn silence_is_deliberate_and_an_empty_reply_is_not() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([call("stay_silent", ""), say(""), say("Here.")]);
        assert_eq!((world.ask(Message::new("one")).await.text.as_str(), world.calls()), ("Here.", 3));

        world.declare("default", Agent { may_stay_silent: true, ..Agent::default() }).await;
        world.script([Act::Call("Nothing to add.", vec![("stay_silent", "{}")], Finish::Stop)]);
        let silent = world.ask(Message::new("two")).await;
        assert_eq!(
            (silent.status, silent.finish, silent.text.as_str()),
            (Status::Succeeded, Some(Finish::Silent), "")
        );
        assert_eq!(world.ask(Message::new("three")).await.text, "re: three");
    });
}

#[test]
fn a_messages_files_reach_the_model_and_a_missing_one_leaves_a_note() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let blob = sim.journal().stream(&world.stream).put_blob(&"GIF8 pixels".into()).await.unwrap();
        let missing = everturn_sdk::Blob { digest: "00".to_owned(), ..blob.clone() };
        let file =
            |name: &str, blob| File { name: name.to_owned(), media_type: "image/png".to_owned(), blob };
        world
            .ask(Message { files: vec![file("cat.png", blob), file("dog.png", missing)], ..Message::new("") })
            .await;
        world.ask(Message::new("and now?")).await;
        let model::Message::User { text, files, .. } = world.model.prompts.lock()[1].messages[0].clone()
        else {
            panic!()
        };
        assert_eq!(
            (files.len(), &files[0].bytes[..], text.contains("dog.png")),
            (1, &b"GIF8 pixels"[..], true)
        );
    });
}
