//! Steering, questions, handoffs, people, background calls and guards, all at once and in any order.

use everturn_contracts::{
    agent::Agent,
    approval::Verdict,
    calls::Gate,
    conversation::{CancelRequested, Paused, Policy, Resumed},
    guard::Subject,
    handoff::Replied,
    model::Finish,
    tool::Tool,
};
use everturn_sdk::testkit::simulate;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    guards::guard,
    model::lines,
    world::{Act, MINUTE, SECOND, World, call, harmless, operator, say, tool, with},
};

const WORDS: [&str; 8] = ["hello", "work", "ask", "pass", "export", "leak", "forbidden", "doubtful"];
const POLICIES: [Policy; 5] =
    [Policy::Queue, Policy::Steer, Policy::Steer, Policy::Context, Policy::Interrupt];

fn by_last_word(lines: &[String]) -> Option<Act> {
    Some(match lines.last().unwrap().split(' ').next().unwrap() {
        "work" => call("job", r#"{"takes": 4}"#),
        "ask" => {
            Act::Call("Well.", vec![("ask_user", r#"{"question": "Which?"}"#), ("job", "{}")], Finish::Stop)
        }
        "pass" => {
            Act::Call("", vec![("transfer_to_other", "{}"), ("transfer_to_default", "{}")], Finish::Stop)
        }
        "export" => call("later", r#"{"takes": 9}"#),
        "leak" => Act::Call("A secret.", vec![("job", r#"{"why": "doubtful"}"#)], Finish::Stop),
        _ => say("Fine."),
    })
}

async fn approve_all(world: &World<'_>) {
    for (id, call) in world.overview().await.calls.open {
        if matches!(call.gate, Gate::Pending { .. }) {
            world.decide(&world.stream, id, Verdict::Approve).await;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(20), failure_persistence: None, max_shrink_iters: 200, ..Default::default() })]

    #[test]
    fn every_turn_ends_no_message_is_seen_twice_and_nothing_passes_a_guard(
        steps in prop::collection::vec((0..14u8, 0..WORDS.len(), 0..POLICIES.len(), 0..5u32), 4..20),
    ) {
        simulate(async |sim| {
            let world = World::new(sim).await;
            for (name, tool) in [("guard", tool()), ("job", harmless()), ("later", Tool { background: true, ..harmless() })] {
                sim.append(&sim.stream(&format!("tools/{name}")), tool).await;
            }
            for (name, other) in [("default", "other"), ("other", "default")] {
                let guards = [Subject::Message, Subject::Call, Subject::Reply].map(guard).into();
                let tools = ["job", "later", "ask_user"].map(String::from).into();
                world.declare(name, Agent { tools, guards, handoffs: vec![other.to_owned()], ..Agent::default() }).await;
            }
            world.follow(by_last_word);

            let mut turns = Vec::new();
            for (index, (kind, word, policy, pause)) in steps.iter().copied().enumerate() {
                match (kind, turns.last()) {
                    (0, Some(&turn)) => _ = sim.append(&world.stream, CancelRequested { turn }).await,
                    (1, _) => _ = sim.append(&world.stream, Paused { by: operator() }).await,
                    (2, _) => _ = sim.append(&world.stream, Resumed { by: operator() }).await,
                    (3, _) => {
                        let reply = Replied { text: "Me.".to_owned(), files: Vec::new(), name: None, by: operator() };
                        sim.append(&world.stream, reply).await;
                    }
                    (4, _) => sim.crash().await,
                    (5, _) => approve_all(&world).await,
                    _ => turns.push(world.send(with(POLICIES[policy], &format!("{} #{index}#", WORDS[word]))).await),
                }
                sim.advance(pause * SECOND).await;
            }

            sim.append(&world.stream, Resumed { by: operator() }).await;
            for _ in 0..4 * steps.len() {
                sim.advance(MINUTE).await;
                approve_all(&world).await;
                let overview = world.overview().await;
                if overview.calls.questions().next().is_some() {
                    world.say("that").await;
                } else if overview.turns.0.is_empty() && overview.calls.open.is_empty() {
                    break;
                }
            }
            let overview = world.overview().await;
            assert!(overview.turns.0.is_empty() && overview.calls.open.is_empty(), "{overview:#?}");
            for turn in turns {
                assert!(!world.turn(turn).await.text.contains("secret"));
            }
            for prompt in world.model.prompts.lock().iter().map(|prompt| lines(prompt).concat()) {
                assert!(!prompt.contains("forbidden"), "{prompt}");
                assert!((0..steps.len()).all(|index| prompt.matches(&format!("#{index}#")).count() <= 1), "{prompt}");
            }
            sim.replay(&[&world.stream]).await;
        });
    }
}
