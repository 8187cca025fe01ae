use std::{marker::PhantomData, time::Duration};

use everturn_contracts::calls::ToolCall;
use everturn_sdk::{
    Outcome, Started,
    testkit::{crash_at_every_step, simulate},
};
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    sandbox::EXEC,
    workspace::{Changed, DELETE, EDIT, MountMode, WRITE},
};
use serde_json::json;

use crate::world::{SECOND, World, path, request, writer};

const COUNT: &str = "printf x >>count";

#[test]
fn no_crash_or_replay_makes_a_change_twice_or_fails_one_that_was_made() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let folder = world.folder("team", &[("b", "x")]).await;
        world.mount("team", "team", MountMode::ReadWrite).await;
        world.write("a", "x").await.unwrap();
        for path in ["a", "team/b"] {
            world.call(EDIT, json!({"path": path, "old": "x", "new": "x!"})).await.unwrap();
        }
        assert_eq!([world.read("a").await.unwrap(), world.read("team/b").await.unwrap()], ["x!", "x!"]);
        world.call(DELETE, json!({"path": "a"})).await.unwrap();
        assert_eq!(sim.events::<Changed>(&world.conversation).await.len(), 3);
        sim.replay(&[&world.conversation, &folder]).await;
    });
}

#[test]
fn no_crash_or_replay_runs_a_command_twice_or_leaves_its_sandbox_running() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        let outcome = world.outcome(EXEC, json!({"command": COUNT})).await;
        sim.advance(limits::SANDBOX_IDLE + SECOND).await;
        match (outcome, world.read("count").await) {
            (Outcome::Succeeded(_) | Outcome::Uncertain(_), Ok(count)) => assert_eq!(count, "x"),
            (Outcome::Uncertain(_), Err(error)) => assert!(error.starts_with("file_not_found")),
            other => panic!("it ended as {other:?}"),
        }
        let life = world.life().await;
        assert!(["", "created", "created started idle"].contains(&life.as_str()), "{life}");
        sim.replay(&[&world.conversation]).await;
    });
}

#[test]
fn a_crash_before_the_attempt_or_a_failed_start_only_delays_a_command() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append_undelivered(&world.conversation, request(EXEC, &json!({"command": COUNT}))).await;
        sim.crash().await;
        sim.refuse_next::<Started<ToolCall>>();
        world.output(COUNT).await;
        assert_eq!(world.read("count").await.unwrap(), "xx");
    });
}

#[test]
fn a_command_that_expires_with_no_worker_is_never_run() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append_undelivered(&world.conversation, request(EXEC, &json!({"command": COUNT}))).await;
        sim.crash_for(Duration::from_secs(24 * 60 * 60)).await;
        assert!(matches!(world.outcomes().await[..], [Outcome::Expired { .. }]));
        assert!(world.life().await.is_empty() && world.paths().await.is_empty());
    });
}

#[test]
fn a_crash_loop_ends_its_call_and_the_one_behind_it_is_made() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (call, lost_attempts) in [
            (request(WRITE, &json!({"path": "poison", "text": ""})), limits::LOST_ATTEMPTS),
            (request(EXEC, &json!({"command": COUNT})), 1),
            (request(WRITE, &json!({"path": "next", "text": ""})), 0),
        ] {
            let request = sim.append_undelivered(&world.conversation, call).await;
            for attempt in 1..=lost_attempts {
                let started = Started::<ToolCall> { request, attempt, of: PhantomData };
                sim.append_undelivered(&world.conversation, started).await;
            }
        }
        sim.advance(SECOND).await;
        let outcomes = world.outcomes().await;
        assert!(
            matches!(outcomes[..], [Outcome::Uncertain(_), Outcome::Uncertain(_), Outcome::Succeeded(_)]),
            "{outcomes:?}"
        );
        assert_eq!(world.paths().await, ["next"]);
    });
}

#[test]
fn no_crash_loses_a_file_that_a_command_moves_to_a_shared_folder() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.folder("team", &[]).await;
        world.mount("team", "team", MountMode::ReadWrite).await;
        world.files().await.write(&path("a"), "x".into(), &writer()).await.unwrap();
        world.outcome(EXEC, json!({"command": "mv a team/"})).await;
        let paths = world.paths().await;
        assert!(paths.iter().any(|found| found == "a" || found == "team/a"), "{paths:?}");
    });
}
