//! Messages that come with a client's own history, functions and settings.

use everturn_contracts::{
    agent::Agent,
    client::{Answered, Client, Earlier, Options},
    conversation::Message,
    model::{AskedCall, Finish},
    mounts::Function,
};
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{Act, MINUTE, World, call, error_code, say, tool};

fn from(client: Client, text: &str) -> Message {
    Message { client: Some(Box::new(client)), ..Message::new(text) }
}

fn with(options: Options) -> Client {
    Client { options, ..Client::default() }
}

fn weather() -> Options {
    let parameters = json!({"type": "object", "required": ["city"]});
    let function = Function { name: "weather".to_owned(), description: String::new(), parameters };
    Options { functions: vec![function], ..Options::default() }
}

const OSLO: (&str, &str) = ("weather", r#"{"city":"Oslo"}"#);

#[test]
fn a_reply_that_calls_the_client_ends_its_turn_and_the_next_message_brings_the_results() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([Act::Call("", vec![OSLO, OSLO], Finish::Stop), say("wet"), call(OSLO.0, OSLO.1)]);
        assert_eq!(world.ask(from(with(weather()), "rain?")).await.finish, Some(Finish::Calls));
        let results = vec!["first".to_owned(), "second".to_owned()];
        assert_eq!(world.ask(from(Client { results, ..with(weather()) }, "")).await.text, "wet");
        assert_eq!(world.last_prompt(), ["rain?", "weather -> first", "weather -> second"]);

        world.ask(from(with(weather()), "again")).await;
        world.ask(Message::new("never mind")).await;
        assert!(world.last_prompt()[5].contains("reported no result"));
        assert!(world.model.prompts.lock().last().unwrap().functions.is_empty());

        world.ask(from(Client { results: vec!["late".to_owned()], ..Client::default() }, "")).await;
        assert!(world.last_prompt().last().unwrap().contains("\"late\""));
    });
}

#[test]
fn a_retry_does_not_put_its_results_beside_later_calls() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([call(OSLO.0, OSLO.1), say("wet"), call(OSLO.0, OSLO.1), say("unknown")]);
        world.ask(from(with(weather()), "rain?")).await;
        let results = from(Client { results: vec!["first".to_owned()], ..with(weather()) }, "");
        let original: u64 = world.ask(results.clone()).await.id.parse().unwrap();
        world.ask(from(with(weather()), "and now?")).await;
        world.ask(Message { retry_of: Some(original), ..results }).await;
        let told = world.last_prompt();
        assert!(
            told[1] == "weather -> first" && told.last().unwrap().contains("reported no result"),
            "{told:?}"
        );
    });
}

#[test]
fn the_client_gets_no_call_that_is_unsound_cut_short_or_mixed_with_the_agents() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(Agent::default(), [("refund", tool()), ("weather", tool())]).await;
        world.script([
            Act::Call("", vec![("refund", "{}"), OSLO], Finish::Stop),
            call("weather", "{}"),
            call(OSLO.0, OSLO.1),
            Act::Call("", vec![("weather", r#"{"ci"#)], Finish::Length),
        ]);
        let turn = world.send(from(with(weather()), "both")).await;
        sim.advance(10 * MINUTE).await;
        assert_eq!((world.turn(turn).await.finish, world.performed()), (Some(Finish::Calls), 1));
        let told = world.last_prompt();
        assert!(told[2].contains("by itself") && told[3].contains("required property"), "{told:?}");
        assert_eq!(world.ask(from(with(weather()), "long")).await.finish, Some(Finish::Length));
    });
}

#[test]
fn a_turn_that_must_call_is_asked_again_and_then_fails() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let options = Options { must_call: true, single_call: true, ..weather() };
        world.script([say("no"), Act::Call("", vec![OSLO, OSLO], Finish::Stop)]);
        assert_eq!(world.ask(from(with(options.clone()), "one")).await.finish, Some(Finish::Calls));
        assert_eq!(error_code(&world.ask(from(with(options), "two")).await), "reply_invalid");
        assert_eq!(world.last_prompt().iter().filter(|line| line.starts_with("weather ->")).count(), 1);
    });
}

#[test]
fn options_hold_for_one_turn_which_is_answered_alone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let agent =
            Agent { instructions: Some("own".to_owned()), max_output_tokens: Some(50), ..Agent::default() };
        world.declare("default", agent).await;
        let options = Options {
            standing_instructions: Some("standing".to_owned()),
            instructions: Some("once".to_owned()),
            temperature: Some(0.5),
            max_output_tokens: Some(99),
            ..Options::default()
        };
        world.say("busy").await;
        world.say("plain").await;
        world.send(from(with(options), "set")).await;
        world.send(from(Client::default(), "kept")).await;
        world.ask(Message::new("plain")).await;
        let prompts = world.model.prompts.lock();
        let seen = prompts.iter().map(|it| (it.instructions.as_deref().unwrap(), it.temperature));
        assert_eq!(
            Vec::from_iter(seen.rev().take(4)),
            [("own", None), ("own\n\nstanding", None), ("own\n\nstanding\n\nonce", Some(0.5)), ("own", None)]
        );
        assert!(prompts.iter().all(|prompt| prompt.max_output_tokens == Some(50)));
    });
}

#[test]
fn a_retold_history_reaches_the_model_and_is_summarised_only_if_the_conversation_goes_on() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare("default", Agent { context_window: Some(1000), ..Agent::default() }).await;
        let call = AskedCall {
            id: "a".to_owned(),
            name: "f".to_owned(),
            arguments: "{}".to_owned(),
            signature: None,
        };
        let earlier = vec![
            Earlier::Assistant { text: "welcome".to_owned(), calls: Vec::new() },
            Earlier::User { text: "x".repeat(2400), files: Vec::new() },
            Earlier::Assistant {
                text: String::new(),
                calls: vec![Answered { call, result: "r".to_owned() }],
            },
        ];
        assert_eq!(world.ask(from(Client { earlier, ..Client::default() }, "")).await.text, "re: f -> r");
        assert_eq!((world.last_prompt().len(), world.model.summarised.lock().len()), (4, 0));
        world.ask(Message::new("more")).await;
        assert!(!world.model.summarised.lock().is_empty());
    });
}
