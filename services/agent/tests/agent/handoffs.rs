use everturn_contracts::{
    agent::Agent,
    conversation::{Message, Paused, Resumed},
    handoff::{HandedOff, Replied},
    model::Finish,
    turns::Status,
    work::{RunBegun, RunEnded, StepBegun, StepKind},
};
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};

use crate::world::{Act, MINUTE, SECOND, World, call, harmless, operator};

fn agent(name: &str, handoffs: &[&str]) -> Agent {
    let handoffs = handoffs.iter().map(|name| (*name).to_owned()).collect();
    Agent { instructions: Some(name.to_owned()), handoffs, ..Agent::default() }
}

async fn desk(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.declare("triage", agent("triage", &["billing", "nobody"])).await;
    world.declare("billing", agent("billing", &[])).await;
    world.follow(|lines| (lines == ["invoice"]).then(|| call("transfer_to_billing", "{}")));
    world
}

fn to(agent: &str, text: &str) -> Message {
    Message { agent: Some(agent.to_owned()), ..Message::new(text) }
}

fn reply(text: &str) -> Replied {
    Replied { text: text.to_owned(), files: Vec::new(), name: Some("Support".to_owned()), by: operator() }
}

impl World<'_> {
    fn last_instructions(&self) -> String {
        self.model.prompts.lock().last().unwrap().instructions.clone().unwrap_or_default()
    }
}

#[test]
fn a_handoff_brings_the_history_and_lasts_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = desk(sim).await;
        let turn = world.ask(to("triage", "invoice")).await;
        assert_eq!((turn.status, turn.agent.as_deref()), (Status::Succeeded, Some("billing")));
        assert_eq!(
            (world.last_instructions().as_str(), world.last_prompt()[0].as_str()),
            ("billing", "invoice")
        );
        // A chat token names its agent in every message.
        for message in [to("triage", "and"), Message::new("more")] {
            assert_eq!(world.ask(message).await.agent.as_deref(), Some("billing"));
        }
        assert_eq!(sim.events::<HandedOff>(&world.stream).await.len(), 1);
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn a_handoff_ends_when_a_message_names_a_third_agent_or_a_person_hands_back() {
    simulate(async |sim| {
        let world = desk(sim).await;
        world.ask(to("triage", "invoice")).await;
        let back =
            HandedOff { agent: "triage".to_owned(), turns: Vec::new(), revision: 0, by: Some(operator()) };
        sim.append(&world.stream, back).await;
        assert_eq!(world.ask(Message::new("hello")).await.agent.as_deref(), Some("triage"));

        world.script([call("transfer_to_billing", "{}")]);
        for (named, answering) in [("triage", "billing"), ("default", "default"), ("triage", "triage")] {
            assert_eq!(world.ask(to(named, "hello")).await.agent.as_deref(), Some(answering));
        }
    });
}

#[test]
fn a_handoff_before_the_first_message_holds() {
    simulate(async |sim| {
        let world = desk(sim).await;
        let early =
            HandedOff { agent: "billing".to_owned(), turns: Vec::new(), revision: 0, by: Some(operator()) };
        sim.append(&world.stream, early).await;
        for (named, answering) in [("triage", "billing"), ("triage", "billing"), ("default", "default")] {
            assert_eq!(world.ask(to(named, "hello")).await.agent.as_deref(), Some(answering));
        }
    });
}

#[test]
fn only_one_handoff_of_a_reply_counts_and_only_to_an_agent_that_is_named_and_exists() {
    simulate(async |sim| {
        let world = desk(sim).await;
        let calls =
            ["transfer_to_nobody", "transfer_to_default", "transfer_to_billing", "transfer_to_billing"];
        world.script([Act::Call("", calls.map(|name| (name, "{}")).into(), Finish::Stop)]);
        assert_eq!(world.ask(to("triage", "go")).await.agent.as_deref(), Some("billing"));
        let results = world.last_prompt();
        for (result, words) in
            results[1..].iter().zip(["agent_not_found", "tool_not_found", "which you are", "already"])
        {
            assert!(result.contains(words), "{result}");
        }
    });
}

#[test]
fn a_turn_passes_from_a_model_to_code_and_back() {
    simulate(async |sim| {
        let world = desk(sim).await;
        world.declare("billing", Agent { worker: true, instructions: None, ..agent("", &["triage"]) }).await;
        let turn = world.ask(to("triage", "invoice")).await.id.parse().unwrap();
        let run = sim.events::<RunBegun>(&world.stream).await.pop().unwrap();
        assert_eq!((run.event.agent.as_str(), &run.event.turns), ("billing", &vec![turn]));

        let (key, name) = ("k".to_owned(), "transfer_to_triage".to_owned());
        let step =
            StepBegun { run: run.offset, key, kind: StepKind::Call, name, arguments: None, until: None };
        sim.append(&world.stream, step).await;
        sim.advance(SECOND).await;
        sim.append(
            &world.stream,
            RunEnded { run: run.offset, text: "Not mine.".to_owned(), ..RunEnded::default() },
        )
        .await;
        sim.advance(MINUTE).await;
        let turn = world.turn(turn).await;
        assert_eq!((turn.status, world.last_instructions().as_str()), (Status::Succeeded, "triage"));
        assert!(
            turn.text.starts_with("Not mine.\n\nre: ")
                && world.last_prompt().contains(&"Not mine.".to_owned())
        );
    });
}

#[test]
fn a_person_answers_in_the_agents_place_and_the_model_is_told_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.ask(Message::new("one")).await;
        sim.append(&world.stream, Paused { by: operator() }).await;
        let waiting = world.ask(Message::new("two")).await;
        assert_eq!(waiting.status, Status::Waiting);
        sim.append(&world.stream, reply("I am on it.")).await;
        sim.append(&world.stream, Resumed { by: operator() }).await;

        assert_eq!(world.ask(Message::new("three")).await.text, "re: three");
        let answered = world.turn(waiting.id.parse().unwrap()).await;
        assert_eq!((answered.status, answered.text.as_str()), (Status::Succeeded, "I am on it."));
        let note = "[Runtime note] A human operator, \"Support\", wrote the next reply in your place.";
        assert_eq!(world.last_prompt(), ["one", "re: one", "two", note, "I am on it.", "three"]);
        sim.replay(&[&world.stream]).await;
    });
}

#[test]
fn a_reply_ends_the_running_turn_only_if_the_person_has_taken_over() {
    for (is_paused, status) in [(false, Status::Succeeded), (true, Status::Cancelled)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.equip(Agent::default(), [("work", harmless())]).await;
            world.script([call("work", r#"{"takes": 30}"#)]);
            let turn = world.ask(Message::new("go")).await.id.parse().unwrap();
            if is_paused {
                sim.append(&world.stream, Paused { by: operator() }).await;
            }
            sim.append(&world.stream, reply("One moment.")).await;
            sim.append(&world.stream, Resumed { by: operator() }).await;
            sim.advance(MINUTE).await;
            assert_eq!(world.turn(turn).await.status, status);
            world.ask(Message::new("thanks")).await;
            assert!(world.last_prompt().contains(&"One moment.".to_owned()));
        });
    }
}
