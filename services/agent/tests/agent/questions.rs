use everturn_contracts::{
    agent::Agent,
    conversation::{CancelRequested, Message, Policy, Principal},
    limits,
    model::Finish,
    question::Asked,
    tool::{Kind, Tool},
    turns::Status,
};
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};

use crate::world::{Act, MINUTE, World, call, with};

const WHICH: &str = r#"{"question": "Which order?", "choices": ["A1", "B2"]}"#;

async fn asking(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.declare("default", Agent { tools: vec!["ask_user".to_owned()], ..Agent::default() }).await;
    world.follow(|lines| (lines == ["refund"]).then(|| call("ask_user", WHICH)));
    world
}

#[test]
fn the_next_message_is_the_result_of_a_question_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = asking(sim).await;
        let waiting = world.ask(Message::new("refund")).await;
        let question = waiting.question().unwrap();
        assert_eq!((waiting.status, question.question.as_str()), (Status::Waiting, "Which order?"));
        assert_eq!(question.choices, ["A1", "B2"]);

        let answer = world.ask(Message::new("B2")).await;
        assert_eq!(answer.text, "re: ask_user -> B2");
        assert_eq!(world.turn(waiting.id.parse().unwrap()).await.text, answer.text);
        assert_eq!(world.last_prompt(), ["refund", "ask_user -> B2"]);
        assert_eq!(sim.events::<Asked>(&world.stream).await.len(), 1);
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn a_question_costs_nothing_while_it_waits_and_expires() {
    simulate(async |sim| {
        let world = asking(sim).await;
        let settings = Tool {
            domain: Some("agent".to_owned()),
            approval_expiry_seconds: Some(600),
            ..Tool::of_kind(Kind::Function)
        };
        sim.append(&sim.stream("tools/ask_user"), settings).await;
        let turn = world.ask(Message::new("refund")).await.id.parse().unwrap();
        let commits = sim.commits();
        sim.advance(9 * MINUTE).await;
        assert_eq!(sim.commits(), commits);
        sim.advance(2 * MINUTE).await;
        assert!(world.turn(turn).await.text.contains("question_expired"));
    });
}

#[test]
fn only_a_later_message_from_whoever_was_asked_is_the_answer() {
    simulate(async |sim| {
        let world = asking(sim).await;
        let from = |user: &str, message| Message {
            principal: Some(Principal { tenant: None, user: user.to_owned() }),
            ..message
        };
        let turn = world.ask(from("ann", Message::new("refund"))).await.id.parse().unwrap();
        world.ask(from("bob", Message::new("A1"))).await;
        world.ask(from("ann", with(Policy::Context, "thinking"))).await;
        assert_eq!(world.turn(turn).await.status, Status::Waiting);
        assert_eq!(world.ask(from("ann", Message::new("neither"))).await.text, "re: ask_user -> neither");
    });
}

#[test]
fn two_questions_of_one_reply_are_asked_in_turn_and_a_typed_answer_is_read_by_its_schema() {
    simulate(async |sim| {
        let world = asking(sim).await;
        let form = r#"{"question": "How many?", "schema": {"type": "object", "properties": {"seats": {"type": "integer"}}}}"#;
        world.script([Act::Call("", vec![("ask_user", WHICH), ("ask_user", form)], Finish::Stop)]);
        assert_eq!(world.ask(Message::new("book")).await.waiting_for.len(), 1);
        assert_eq!(world.ask(Message::new("A1")).await.question().unwrap().question, "How many?");
        world.ask(Message::new("4")).await;
        assert_eq!(world.last_prompt(), ["book", "ask_user -> A1", r#"ask_user -> {"seats":4}"#]);
    });
}

#[test]
fn a_cancelled_question_takes_no_answer() {
    simulate(async |sim| {
        let world = asking(sim).await;
        let turn = world.ask(Message::new("refund")).await.id.parse().unwrap();
        sim.append(&world.stream, CancelRequested { turn }).await;
        assert_eq!(world.ask(Message::new("hello")).await.text, "re: hello");
        assert!(world.overview().await.calls.open.is_empty());
    });
}

#[test]
fn a_question_that_cannot_be_shown_is_refused_with_its_cause() {
    simulate(async |sim| {
        let world = asking(sim).await;
        let long = format!(r#"{{"question": "{}"}}"#, "?".repeat(limits::QUESTION_BYTES + 1));
        for (arguments, cause) in
            [(&*long.leak(), "bytes at most"), (r#"{"question": "?", "schema": {"type": 7}}"#, "schema")]
        {
            world.script([call("ask_user", arguments)]);
            let text = world.ask(Message::new("go")).await.text;
            assert!(text.contains("invalid_arguments") && text.contains(cause), "{text}");
        }
    });
}

#[test]
fn a_task_has_no_user_to_ask() {
    simulate(async |sim| {
        let world = asking(sim).await;
        sim.append(
            &sim.stream("tools/helper"),
            Tool { agent: Some("default".to_owned()), ..Tool::of_kind(Kind::Agent) },
        )
        .await;
        world
            .declare(
                "default",
                Agent { tools: ["helper", "ask_user"].map(String::from).into(), ..Agent::default() },
            )
            .await;
        world.script([call("helper", r#"{"task": "refund"}"#)]);
        assert!(world.ask(Message::new("go")).await.text.contains("no_user"));
    });
}
