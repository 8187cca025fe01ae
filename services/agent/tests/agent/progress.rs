//! A step that got nowhere is no success, and a failure that may pass is not final.

use everturn_agent::model::ModelError;
use everturn_agent_contract::limits;
use everturn_contracts::{
    agent::Agent,
    approval::{Reason, Verdict},
    conversation::{File, Message},
    model::Finish,
    turns::Status,
};

use everturn_sdk::testkit::simulate;

use crate::world::{Act, MINUTE, World, call, error_code, say, tool};

fn refusal(code: &'static str) -> Act {
    Act::Fail(ModelError::Permanent { code, message: "no".to_owned() })
}

#[test]
fn a_reply_with_no_answer_is_asked_for_again_or_fails_with_its_cause() {
    for (finish, code, calls) in [
        (Finish::Stop, "reply_empty", 3),
        (Finish::Length, "output_limit_reached", 1),
        (Finish::Refusal, "model_refused", 1),
    ] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.script((0..5).map(|_| Act::Call("\n", Vec::new(), finish)));
            assert_eq!((error_code(&world.ask(Message::new("go")).await), world.calls()), (code, calls));
        });
    }
}

#[test]
fn a_reply_that_the_provider_gave_up_on_is_asked_for_three_times() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let aborted =
            ModelError::Transient { code: "reply_aborted", message: "other".to_owned(), retry_after: None };
        world.script((0..5).map(|_| Act::Fail(aborted.clone())));
        assert_eq!((error_code(&world.ask(Message::new("go")).await), world.calls()), ("reply_aborted", 3));
    });
}

#[test]
fn a_few_calls_in_a_row_that_the_output_limit_cuts_off_end_the_turn() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("write", tool())]).await;
        world.script((0..9).map(|_| Act::Call("", vec![("write", r#"{"text": "a"#)], Finish::Length)));
        let turn = world.ask(Message::new("go")).await;
        assert_eq!(
            (error_code(&turn), world.calls(), world.performed()),
            ("output_limit_reached", limits::CUT_REPLIES as usize, 0)
        );
    });
}

#[test]
fn a_dangerous_call_that_is_repeated_is_warned_at_the_third_and_waits_for_a_person_at_the_tenth() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("pay", tool())]).await;
        world.script(
            (0..6).flat_map(|_| [call("pay", r#"{"a": 1, "b": 2}"#), call("pay", r#"{"b":2,"a":1}"#)]),
        );
        let turn = world.ask(Message::new("go")).await;
        let is_warned = |prompt| crate::model::lines(prompt).concat().contains("the same arguments");
        assert_eq!(world.model.prompts.lock().iter().position(is_warned), Some(3));

        let held = world.last_tool_call(&world.stream).await;
        assert_eq!((world.performed(), held.event.approval.unwrap().reason), (9, Reason::RepeatedCall));
        world.decide(&world.stream, held.offset, Verdict::Approve).await;
        assert_eq!(
            (world.turn(turn.id.parse().unwrap()).await.status, world.performed()),
            (Status::Succeeded, 12)
        );
    });
}

#[test]
fn only_a_message_that_the_provider_refused_is_forgotten() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([
            refusal("model_rejected"),
            refusal("model_unauthorized"),
            refusal("model_quota_exhausted"),
            say("ok"),
        ]);
        for text in ["poison", "book a table", "hello?", "try again"] {
            world.ask(Message::new(text)).await;
            sim.crash().await;
        }
        world.ask(Message::new("thanks")).await;
        assert_eq!(world.last_prompt(), ["book a table", "hello?", "try again", "ok", "thanks"]);
    });
}

#[test]
fn a_retried_message_is_shown_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([refusal("model_unauthorized")]);
        let failed = world.ask(Message::new("book a table")).await;
        world.ask(Message { retry_of: failed.id.parse().ok(), ..Message::new("book a table") }).await;
        assert_eq!(world.last_prompt(), ["book a table"]);
    });
}

#[test]
fn a_model_that_cannot_be_used_gives_way_to_its_fallbacks() {
    for code in ["model_quota_exhausted", "model_not_found", "model_unauthorized"] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            let fallback_models = ["nowhere/b", "gemini/c"].map(|name| name.parse().unwrap()).into();
            world.declare("default", Agent { fallback_models, ..Agent::default() }).await;
            world.script([refusal(code)]);
            let turn = world.ask(Message::new("one")).await;
            assert_eq!(turn.model.unwrap(), "gemini/c");
            assert_eq!(
                Vec::from_iter(turn.warnings.iter().map(|warning| &warning.code)),
                [code, "provider_not_found"]
            );
            assert_eq!(turn.warnings[0].message, "openai/usual: no");
            world.script([refusal(code), refusal("model_key_missing")]);
            assert_eq!(error_code(&world.ask(Message::new("two")).await), code);
        });
    }
}

#[test]
fn a_fallback_gets_the_next_try_after_an_empty_reply() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world
            .declare(
                "default",
                Agent { fallback_models: vec!["gemini/c".parse().unwrap()], ..Agent::default() },
            )
            .await;
        world.script([say("")]);
        assert_eq!(world.ask(Message::new("one")).await.model.unwrap(), "gemini/c");
    });
}

#[test]
fn the_sender_of_a_file_that_cannot_be_read_is_told_why() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let blob = sim.journal().stream(&world.stream).put_blob(&b"M\xfcller;5"[..].into()).await.unwrap();
        let file = |media_type: &str| File {
            name: "a.csv".to_owned(),
            media_type: media_type.to_owned(),
            blob: blob.clone(),
        };
        let files = vec![file("application/vnd.ms-excel"), file("text/csv; charset=windows-1252")];
        let [warning] = &world.ask(Message { files, ..Message::new("sum") }).await.warnings[..] else {
            panic!()
        };
        assert!(warning.code == "file_unreadable" && warning.message.contains("UTF-8"), "{warning:?}");
    });
}

#[test]
fn a_models_window_comes_from_the_table() {
    for (model, summaries) in [("openai/gpt-6-luna", 0), ("openai/unknown", 1)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.declare("default", Agent { model: model.parse().ok(), ..Agent::default() }).await;
            *world.model.input_tokens.lock() = Some(300_000);
            world.ask(Message::new("one")).await;
            world.ask(Message::new("two")).await;
            assert_eq!(world.model.summarised.lock().len(), summaries, "{model}");
        });
    }
}

#[test]
fn a_summary_is_kept_whole_in_any_language() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let summary = "слово ".repeat(900);
        world.declare("default", Agent { context_window: Some(8000), ..Agent::default() }).await;
        world.model.summary_script.lock().push_back(say(&summary));
        for text in ["word ".repeat(2000), "word ".repeat(1500), "now".to_owned()] {
            world.script([say("ok")]);
            world.ask(Message::new(text)).await;
        }
        sim.advance(MINUTE).await;
        assert!(world.last_prompt()[0].ends_with(&summary));
    });
}
