//! A model shortens a user's notes in the background, and nothing is lost whatever it answers.

use everturn_agent_contract::memory::{self, ARCHIVE, Consolidation, NOTES, WrittenBy};
use everturn_contracts::{agent::Agent, model::Usage, tenant::Tenant, usage::Spent};
use everturn_sdk::{
    Outcome, Settled, StreamId,
    testkit::{Sim, crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::{
    ledger::{from, spent},
    remembering::{ann, remember, texts, write_notes},
    world::{Act, MINUTE, SECOND, World, say},
};

fn stream() -> StreamId {
    memory::stream("default", &ann()).unwrap()
}

/// Returns three lines, which together are more than a prompt shows.
fn long_lines(topic: &str) -> [String; 3] {
    [1, 2, 3].map(|number| format!("{topic} {number} {}", "x".repeat(3000)))
}

/// Gives this answer after a second.
fn slowly(lines: Value) -> Act {
    Act::Search { response: None, is_ended: true, then: Box::new(say(&json!({"lines": lines}).to_string())) }
}

async fn consolidating(sim: &Sim) -> World<'_> {
    let world = World::new(sim).await;
    let model = "anthropic/claude-haiku-4-5".parse().ok();
    world
        .declare("default", Agent { memory: true, consolidate_memory: true, model, ..Agent::default() })
        .await;
    world
}

async fn failures(sim: &Sim) -> Vec<String> {
    let settled = sim.events::<Settled<Consolidation>>(&stream()).await.into_iter();
    let code =
        |outcome: Outcome<u64>| if let Outcome::Failed(fault) = outcome { Some(fault.code) } else { None };
    settled.filter_map(|settled| code(settled.event.outcome)).collect()
}

#[test]
fn merged_lines_keep_their_sources_and_the_originals_are_archived_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let (world, lines) = (consolidating(sim).await, long_lines("tea"));
        write_notes(sim, &ann(), "by hand").await;
        let answer =
            || slowly(json!([{"text": "likes\ntea", "from": [1, 2]}, {"text": lines[2], "from": [3]}]));
        world.model.summary_script.lock().extend([answer(), answer()]);
        world.hear_ann([remember(&lines.join("\n"))]).await;

        // A crash can lose the reply that asked for the call.
        if sim.events::<Consolidation>(&stream()).await.is_empty() {
            return assert_eq!(texts(sim, &ann(), NOTES).await, ["by hand"]);
        }
        assert_eq!(texts(sim, &ann(), NOTES).await, ["by hand", "likes tea", lines[2].as_str()]);
        assert_eq!(texts(sim, &ann(), ARCHIVE).await, lines[..2]);
        let memory = memory::read(sim.journal(), "default", &ann()).await.unwrap();
        let [_, merged, kept] = memory.lines(NOTES) else { panic!("{memory:?}") };
        assert_eq!(
            (merged.by, kept.by, &merged.sources),
            (WrittenBy::Consolidation, WrittenBy::Agent, &kept.sources)
        );
    });
}

#[test]
fn it_keeps_what_is_written_meanwhile_spoils_no_cache_is_charged_to_its_user_and_then_rests() {
    simulate(async |sim| {
        let world = consolidating(sim).await;
        let (reader, writer) = (world.begin("reader").await, world.begin("writer").await);
        world.hear_ann([remember("drinks tea")]).await;
        let before = reader.hear_ann([]).await;
        world
            .model
            .summary_script
            .lock()
            .push_back(slowly(json!([{"text": "likes tea", "from": [1, 2, 3, 4]}])));
        world.script([remember(&long_lines("tea").join("\n")), say("done"), remember("has a cat")]);
        world.send(from("acme", "ann", "go")).await;
        writer.ask(from("acme", "ann", "go")).await;

        assert_eq!(texts(sim, &ann(), NOTES).await, ["likes tea", "has a cat"]);
        assert!(reader.hear_ann([]).await.starts_with(&before));
        let [charge] = &sim.events::<Spent>(&stream()).await[..] else { panic!("it is not charged once") };
        let charged = &charge.event.attribution;
        assert_eq!((charged.agent.as_deref(), &charged.principal), (Some("default"), &Some(ann())));
        sim.advance(2 * MINUTE).await;
        let requests = sim.requests();
        sim.advance(60 * MINUTE).await;
        assert_eq!((sim.requests(), sim.owed().await.len()), (requests, 0));
    });
}

#[test]
fn a_bad_answer_a_correction_or_a_spent_budget_changes_nothing_and_is_not_tried_again_for_the_same_notes() {
    simulate(async |sim| {
        let world = consolidating(sim).await;
        let answers = [say("Sure!"), slowly(json!([])), slowly(json!([{"text": "made up", "from": [99]}]))];
        for (number, answer) in answers.into_iter().enumerate() {
            world.model.summary_script.lock().push_back(answer);
            world
                .hear_ann([
                    remember(&long_lines(&number.to_string()).join("\n")),
                    remember(&format!("{number}")),
                ])
                .await;
        }
        assert_eq!(texts(sim, &ann(), NOTES).await.len(), 12);

        world.model.summary_script.lock().push_back(slowly(json!([{"text": "a secret", "from": [1]}])));
        world.script([remember(&long_lines("secret").join("\n"))]);
        world.send(from("acme", "ann", "go")).await;
        write_notes(sim, &ann(), "corrected").await;
        sim.advance(20 * SECOND).await;
        assert_eq!(texts(sim, &ann(), NOTES).await, ["corrected"]);

        // The budget runs out while the model is writing its call.
        let lines = long_lines("tea").join("\n");
        let late = (0..10).fold(remember(&lines), |then, _| Act::Search {
            response: None,
            is_ended: true,
            then: Box::new(then),
        });
        world.script([late]);
        world.send(from("acme", "ann", "go")).await;
        sim.append(
            &sim.stream("app/earlier"),
            spent("acme", "ann", Usage { cost_usd: Some(2.0), ..Usage::new(1, 0) }),
        )
        .await;
        sim.append(
            &sim.stream("tenants/acme"),
            Tenant { monthly_budget_usd: Some(1.0), ..Tenant::default() },
        )
        .await;
        sim.advance(60 * MINUTE).await;
        let expected =
            ["reply_invalid", "reply_invalid", "reply_invalid", "memory_changed", "budget_exceeded"];
        assert_eq!(failures(sim).await, expected);
        assert_eq!((texts(sim, &ann(), NOTES).await.len(), texts(sim, &ann(), ARCHIVE).await.len()), (4, 0));
    });
}
