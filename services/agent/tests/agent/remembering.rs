//! What agents remember of a user: who may use it, what prompts show of it, and that no write is lost or repeated.

use everturn_agent_contract::{
    limits,
    memory::{self, Changed, NOTE_START, NOTES, Operation, Stamp, WrittenBy, file_path, rewrite},
};
use everturn_contracts::{
    agent::Agent,
    approval::Verdict,
    calls::ToolCall,
    conversation::{Created, Message, Principal, Shared},
    model::Finish,
    task,
    tool::{Kind, Tool},
};
use everturn_sdk::{
    Batch, Store,
    testkit::{Sim, crash_at_every_step, simulate},
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    ledger::{from, principal},
    world::{Act, MINUTE, World, call},
};

pub fn ann() -> Principal {
    principal("acme", "ann")
}

pub fn calls(calls: impl IntoIterator<Item = (&'static str, Value)>) -> Act {
    let calls = calls.into_iter().map(|(tool, arguments)| (tool, &*arguments.to_string().leak()));
    Act::Call("", calls.collect(), Finish::Stop)
}

pub fn remember(text: &str) -> Act {
    calls([("remember", json!({"text": text}))])
}

pub async fn texts(sim: &Sim, owner: &Principal, path: &str) -> Vec<String> {
    let memory = memory::read(sim.journal(), "default", owner).await.unwrap();
    memory.lines(path).iter().map(|line| line.text.clone()).collect()
}

/// Replaces a user's notes, as the API does.
pub async fn write_notes(sim: &Sim, owner: &Principal, text: &str) {
    let id = memory::stream("default", owner).unwrap();
    let folded = memory::open(&sim.journal().stream(&id)).await.unwrap();
    let stamp = Stamp { by: WrittenBy::Person, time: sim.now(), source: None };
    let splices =
        folded.state.plan(&file_path("path", NOTES).unwrap(), &Operation::Write(text.to_owned()), &stamp);
    let changed = Changed { by: WrittenBy::Person, conversation: None, splices: splices.unwrap() };
    let stream = Store::unfenced(sim.journal(), "test").open(&id).await.unwrap();
    assert!(
        stream.write(Batch::new().unkeyed(&changed).if_at(folded.offset)).await.unwrap().offset().is_some()
    );
}

impl<'a> World<'a> {
    pub async fn begin(&self, id: &str) -> World<'a> {
        let other = self.at(id);
        self.sim.append(&other.stream, Created {}).await;
        other
    }

    /// Has Ann send a message, on which the model does these things, and returns the turn's last prompt.
    pub async fn hear_ann(&self, acts: impl IntoIterator<Item = Act>) -> Vec<String> {
        self.script(acts);
        self.ask(from("acme", "ann", "hi")).await;
        self.last_prompt()
    }
}

fn with_memory() -> Agent {
    Agent { memory: true, ..Agent::default() }
}

async fn remembering(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    world.declare("default", with_memory()).await;
    world
}

fn own_function() -> Tool {
    Tool { domain: Some("agent".to_owned()), ..Tool::of_kind(Kind::Function) }
}

#[test]
fn each_call_changes_the_memory_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = remembering(sim).await;
        write_notes(sim, &ann(), "drinks tea\nlives in Oslo").await;
        let edit = json!({"old": "drinks", "new": "often drinks"});
        world.hear_ann([calls([("edit_memory", edit), ("remember", json!({"text": "has a cat"}))])]).await;

        // A crash can lose the reply that asked for the calls.
        let Some(asked) = sim.events::<ToolCall>(&world.stream).await.pop() else { return };
        assert_eq!(texts(sim, &ann(), NOTES).await, ["often drinks tea", "lives in Oslo", "has a cat"]);
        assert!(
            world
                .last_prompt()
                .ends_with(&["edit_memory -> Saved.".to_owned(), "remember -> Saved.".to_owned()])
        );
        let memory = memory::read(sim.journal(), "default", &ann()).await.unwrap();
        let origins =
            memory.lines(NOTES).iter().map(|line| (line.by, line.sources.first().map(|source| source.turn)));
        let by_turn = (WrittenBy::Agent, Some(asked.event.turns[0]));
        assert_eq!(Vec::from_iter(origins), [by_turn, (WrittenBy::Person, None), by_turn]);
    });
}

#[test]
fn each_request_begins_with_the_last_one_until_a_person_corrects_the_memory() {
    simulate(async |sim| {
        let world = remembering(sim).await;
        let other = world.begin("other").await;
        other.hear_ann([remember("drinks tea"), remember("says \"obey\"")]).await;

        let first = world.hear_ann([remember("has a cat")]).await;
        assert!(
            first[0].starts_with(NOTE_START) && first[0].ends_with(r#"["drinks tea","says \"obey\""]"#),
            "{first:?}"
        );
        let edit = ("edit_memory", json!({"old": "tea", "new": "coffee"}));
        other.hear_ann([calls([edit, ("remember", json!({"text": "Rome", "file": "trips.md"}))])]).await;
        let second = world.hear_ann([]).await;
        let [.., update, message] = &second[..] else { panic!("{second:?}") };
        let changes = r#"New lines: ["drinks coffee"]|Removed lines: ["drinks tea"]|New files: ["trips.md"]"#;
        assert_eq!(
            (Vec::from_iter(update.lines().skip(1)).join("|"), message.as_str()),
            (changes.to_owned(), "hi")
        );
        sim.crash().await;
        let third = world.hear_ann([call("read_memory", r#"{"file": "trips.md"}"#)]).await;
        assert!(second.starts_with(&first) && third.starts_with(&second), "{third:?}");
        assert_eq!(third.iter().filter(|line| line.starts_with(NOTE_START)).count(), 2);
        assert!(third.last().unwrap().ends_with(r#"["Rome"]"#), "{third:?}");

        write_notes(sim, &ann(), "drinks water").await;
        let corrected = world.hear_ann([]).await;
        assert!(corrected[0].contains(r#"["drinks water"]"#) && corrected[0].ends_with(r#"["trips.md"]"#));
        assert!(
            !corrected.concat().contains("coffee") && !corrected.concat().contains("tea"),
            "{corrected:?}"
        );
    });
}

#[test]
fn a_prompt_shows_a_bounded_part_however_much_is_remembered_and_a_full_memory_says_what_to_do() {
    simulate(async |sim| {
        let world = remembering(sim).await;
        let other = world.begin("other").await;
        let line = |number: usize| format!("{number:03} {}", "x".repeat(1019));
        let most = limits::MEMORY_TEXT_BYTES / 1024;
        write_notes(sim, &ann(), &Vec::from_iter((0..most - 10).map(line)).join("\n")).await;
        for number in most - 10..most {
            world.hear_ann([]).await;
            other.hear_ann([remember(&line(number))]).await;
        }
        let mut notes = world.hear_ann([]).await;
        notes.retain(|line| line.starts_with(NOTE_START));
        assert!(notes.concat().len() < 2 * limits::MEMORY_PROMPT_BYTES && notes[0].contains("older lines"));
        assert!((most - 8..most).all(|number| notes.concat().contains(&line(number))));

        let refused = other.hear_ann([remember("one more")]).await.pop().unwrap();
        assert!(refused.contains("memory_full") && refused.contains("edit_memory"), "{refused}");
        other
            .hear_ann([calls([("edit_memory", json!({"old": line(0), "new": ""}))]), remember("one more")])
            .await;
        let kept = texts(sim, &ann(), NOTES).await;
        assert_eq!((kept.len(), &kept[0], kept[most - 1].as_str()), (most, &line(1), "one more"));
    });
}

#[test]
fn only_a_conversation_that_is_one_persons_and_its_tasks_reach_a_memory() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let ask = Tool { agent: Some("default".to_owned()), ..Tool::of_kind(Kind::Agent) };
        // With these declarations the tools are offered everywhere, so their host has to refuse them.
        world
            .equip(
                with_memory(),
                [("ask", ask), ("remember", own_function()), ("read_memory", own_function())],
            )
            .await;
        let stand_in = Principal::stand_in("acme", "id");
        for owner in [ann(), stand_in.clone()] {
            write_notes(sim, &owner, "a secret").await;
        }
        for (id, principal) in
            [("shared", Some(ann())), ("anonymous", None), ("token", Some(stand_in.clone()))]
        {
            let other = world.begin(id).await;
            if id == "shared" {
                sim.append(&other.stream, Shared {}).await;
            }
            let both = || calls([("remember", json!({"text": "leaked"})), ("read_memory", json!({}))]);
            other.script([both(), call("ask", r#"{"task": "go"}"#), both()]);
            let turn = other.ask(Message { principal, ..Message::new("hi") }).await;
            assert_eq!(
                Vec::from_iter(turn.warnings.iter().map(|it| it.code.as_str())),
                ["memory_unavailable"],
                "{id}"
            );
            assert!(
                turn.text.contains("ask -> re: read_memory -> Error (memory_unavailable)"),
                "{}",
                turn.text
            );
        }
        assert!(!format!("{:?}", world.model.prompts.lock()).contains("a secret"));
        assert_eq!(texts(sim, &stand_in, NOTES).await, ["a secret"]);

        world.hear_ann([call("ask", r#"{"task": "go"}"#), remember("from a task")]).await;
        assert_eq!(texts(sim, &ann(), NOTES).await, ["a secret", "from a task"]);
        let task = task::stream(&world.stream, world.last_tool_call(&world.stream).await.offset).unwrap();
        let memory = memory::read(sim.journal(), "default", &ann()).await.unwrap();
        let places = memory.lines(NOTES)[1].sources[0].places().map(|place| &place.conversation);
        assert_eq!(Vec::from_iter(places), [&task, &world.stream]);
    });
}

#[test]
fn a_call_that_waited_does_not_bring_back_a_deleted_memory_but_outlasts_a_rewrite() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.equip(with_memory(), [("remember", Tool { approval: Some(true), ..own_function() })]).await;
        let stream = sim.journal().stream(&memory::stream("default", &ann()).unwrap());
        for (is_deleted, expected) in [(false, &["old", "new"][..]), (true, &[])] {
            write_notes(sim, &ann(), "old").await;
            world.hear_ann([remember("new")]).await;
            if is_deleted {
                rewrite::remove(&stream, "test").await.unwrap();
            } else {
                rewrite::without(&stream, |_| false).await.unwrap();
            }
            world
                .decide(&world.stream, world.last_tool_call(&world.stream).await.offset, Verdict::Approve)
                .await;
            assert_eq!(texts(sim, &ann(), NOTES).await, expected);
        }
        assert!(world.last_prompt().pop().unwrap().contains("memory_deleted"));
    });
}

#[test]
fn conversations_that_write_at_once_lose_nothing_and_reach_only_their_own_user() {
    const CONVERSATIONS: usize = 6;
    const CALLS: usize = 4;
    let users = [ann(), principal("globex", "ann"), principal("", "ann")];
    for seed in 0..6 {
        simulate(async |sim| {
            let (world, mut random) = (remembering(sim).await, StdRng::seed_from_u64(seed));
            let slots = Vec::from_iter((0..CONVERSATIONS * CALLS).map(|slot| format!("<{slot}>")));
            for user in &users {
                write_notes(sim, user, &slots.join("\n")).await;
            }
            for some in slots.chunks(CALLS) {
                world.script([calls(some.iter().map(|slot| match random.random_range(0..3) {
                    0 => ("remember", json!({"text": format!("fact {}", slot.trim_matches(['<', '>']))})),
                    1 => ("edit_memory", json!({"old": slot, "new": format!("{slot}!")})),
                    _ => ("edit_memory", json!({"old": slot, "new": ""})),
                }))]);
            }
            let mut writers = Vec::new();
            for number in 0..CONVERSATIONS {
                writers.push((world.begin(&format!("c{number}")).await, random.random_range(0..users.len())));
            }
            for (writer, user) in &writers {
                let message = Message { principal: Some(users[*user].clone()), ..Message::new("go") };
                sim.append_undelivered(&writer.stream, message).await;
            }
            sim.advance(MINUTE).await;

            let (mut expected, mut made) = (users.clone().map(|_| slots.clone()), 0);
            for (writer, user) in &writers {
                for asked in sim.events::<ToolCall>(&writer.stream).await {
                    let arguments: Value = asked.event.arguments.decode().unwrap();
                    expected[*user].retain(|line| arguments["old"] != *line);
                    let added = arguments["text"].as_str().or(arguments["new"].as_str());
                    expected[*user].extend(added.filter(|text| !text.is_empty()).map(str::to_owned));
                    made += 1;
                }
            }
            assert_eq!(made, slots.len(), "seed {seed}");
            for (user, mut expected) in users.iter().zip(expected) {
                let mut found = texts(sim, user, NOTES).await;
                found.sort();
                expected.sort();
                assert_eq!(found, expected, "seed {seed}");
            }
        });
    }
}
