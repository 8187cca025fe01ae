//! Between compactions, each request begins with the bytes of the one before, so that providers can cache it.

use std::cell::Cell;

use everturn_agent::{
    model::{self, ModelError, Prompt},
    provider::Providers,
};
use everturn_contracts::{
    agent::Agent,
    conversation::{CancelRequested, Message, Policy},
    model::{Api, Finish, ModelName},
};
use everturn_sdk::testkit::simulate;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use serde_json::Value;

use crate::world::{Act, MINUTE, SECOND, World, busy, call, say, tool};

#[derive(Clone, Copy, Debug)]
enum Move {
    Chat,
    Overhear,
    UseTools,
    GetLargeResult,
    RepeatCall,
    SayNothing,
    BreakOff,
    LoseKey,
    CancelReply,
    CancelCall,
    Crash,
    WaitADay,
}

async fn play(world: &World<'_>, next: Move) {
    let twice =
        || Act::Call("Let me see.", vec![("look", r#"{"z": 1, "a": 2}"#), ("unknown", "{}")], Finish::Stop);
    world.script(match next {
        Move::Chat => vec![say("Hello.")],
        Move::UseTools => vec![twice(), call("look", r#"{"times_out": true}"#), say("Done.")],
        Move::GetLargeResult => vec![call("read", r#"{"bytes": 20000}"#), say("Long.")],
        Move::RepeatCall => (0..4).map(|_| call("read", "{}")).chain([say("Stuck.")]).collect(),
        Move::SayNothing => vec![say(""), call("read", "{}"), say("Sorry.")],
        Move::BreakOff => vec![Act::SayThenFail("Hel"), Act::Fail(busy(None)), say("Hello.")],
        Move::LoseKey => {
            vec![Act::Fail(ModelError::Permanent { code: "model_unauthorized", message: String::new() })]
        }
        Move::CancelReply => vec![Act::SayThenHang("Hel")],
        Move::CancelCall => vec![call("read", r#"{"takes": 30}"#)],
        Move::Overhear => {
            world.send(Message { policy: Policy::Context, ..Message::new("aside") }).await;
            return;
        }
        Move::Crash => return world.sim.crash().await,
        Move::WaitADay => return world.sim.crash_for(24 * 60 * MINUTE).await,
    });
    let turn = world.say(&format!("{next:?}")).await;
    world.sim.advance(20 * SECOND).await;
    // This also ends a turn that waits for a person, after a call whose outcome is uncertain.
    world.sim.append(&world.stream, CancelRequested { turn }).await;
    world.sim.advance(20 * SECOND).await;
    world.model.script.lock().clear();
}

/// Returns the request's tools, instructions and history, as it spells them, without the list's closing bracket.
fn spelled(providers: &Providers, api: Api, prompt: &Prompt) -> String {
    let model = ModelName::Hosted { provider: api.as_str().to_owned(), name: "usual".to_owned() };
    let body = model::body(&providers.operators(api.as_str()).unwrap(), &Prompt { model, ..prompt.clone() })
        .unwrap();
    let fields = ["tools", "system", "instructions", "systemInstruction", "messages", "input", "contents"];
    let spelled: String = fields.iter().filter_map(|field| body.get(field)).map(Value::to_string).collect();
    spelled.strip_suffix(']').unwrap().to_owned()
}

/// Removes the note about a discarded reply, which stands last and is for one attempt alone.
fn without_passing_note(prompt: &Prompt) -> Prompt {
    let mut prompt = prompt.clone();
    prompt
        .messages
        .pop_if(|last| matches!(last, model::Message::User { text, .. } if text.contains("was discarded")));
    prompt
}

#[test]
fn each_request_begins_with_the_bytes_of_the_one_before() {
    use Move::*;
    let moves = vec![
        Chat,
        Overhear,
        UseTools,
        GetLargeResult,
        RepeatCall,
        SayNothing,
        BreakOff,
        LoseKey,
        CancelReply,
        CancelCall,
        Crash,
        WaitADay,
    ];
    let config = Config { cases: 32, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let providers = Providers::new(&Default::default(), &Default::default(), Default::default()).unwrap();
    let compared = Cell::new(0);
    let verdict = runner.run(&vec(select(moves), 2..9), |moves| {
        let mut prompts = Vec::new();
        simulate(async |sim| {
            let world = World::new(sim).await;
            let agent = Agent { instructions: Some("Be kind.".to_owned()), ..Agent::default() };
            world.equip(agent, [("look", tool()), ("read", tool())]).await;
            for next in moves {
                play(&world, next).await;
            }
            prompts.clone_from(&world.model.prompts.lock());
        });
        for (pair, api) in prompts.windows(2).flat_map(|pair| Api::ALL.map(|api| (pair, api))) {
            let (before, after) = (
                spelled(&providers, api, &without_passing_note(&pair[0])),
                spelled(&providers, api, &pair[1]),
            );
            prop_assert!(after.starts_with(&before), "{api:?}\n{before}\n{after}");
            compared.set(compared.get() + 1);
        }
        Ok(())
    });
    verdict.unwrap();
    assert!(compared.get() > 500, "only {} pairs were compared", compared.get());
}

#[test]
fn each_message_carries_the_time_at_which_it_was_sent() {
    simulate(async |sim| {
        let (world, mut expected) = (World::new(sim).await, Vec::new());
        for text in ["one", "two"] {
            let day = world.ask(Message::new(text)).await.created_at.to_string()[..16].replace('T', " ");
            expected.push(format!("day {day} UTC]"));
            sim.crash_for(24 * 60 * MINUTE).await;
        }
        let providers = Providers::new(&Default::default(), &Default::default(), Default::default()).unwrap();
        for api in Api::ALL {
            let request = spelled(&providers, api, &world.model.prompts.lock()[1]);
            assert!(expected.iter().all(|time| request.contains(time)), "{request}");
        }
    });
}
