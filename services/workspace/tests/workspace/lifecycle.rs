use everturn_contracts::conversation::Message;
use everturn_sdk::{StreamId, testkit::simulate};
use everturn_workspace_contract::limits::SANDBOX_IDLE;
use everturn_workspace_contract::sandbox::{Destroyed, VariablesPatched};
use serde_json::json;

use crate::world::World;

const WARM: &str = "cat /tmp/warm 2>/dev/null; printf warm >/tmp/warm";

#[test]
fn a_sandbox_is_kept_between_commands_stops_when_idle_and_then_costs_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        assert_eq!(world.output(WARM).await, "");
        for _ in 0..2 {
            sim.advance(SANDBOX_IDLE * 2 / 3).await;
            assert_eq!(world.output(WARM).await, "warm");
        }
        sim.advance(2 * SANDBOX_IDLE).await;
        assert_eq!(world.life().await, "created started idle");

        let requests = sim.requests();
        sim.append(&world.conversation, Message::new("a turn with no tools")).await;
        sim.advance(10 * SANDBOX_IDLE).await;
        assert_eq!((sim.requests(), sim.owed().await.len()), (requests, 0));
        assert_eq!(world.output(WARM).await, "");
        assert_eq!(world.life().await, "created started idle started");
    });
}

#[test]
fn variables_are_patched_key_by_key_and_go_with_the_sandbox_while_the_files_stay() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for variables in
            [json!({"A": "1", "B": "2"}), json!({"A": null, "C": "$(echo x) 'y'\n"}), json!({"D=": "bad"})]
        {
            let variables = serde_json::from_value(variables).unwrap();
            sim.append(&world.conversation, VariablesPatched { variables }).await;
        }
        let show = format!(r#"{WARM}; printf '%s|' "$A" "$B" "$C" "$D" *; touch file"#);
        assert_eq!(world.output(&show).await, "|2|$(echo x) 'y'\n||*|");
        sim.append(&world.conversation, Destroyed {}).await;
        assert_eq!(world.output(&show).await, "||||file|");
        assert_eq!(world.life().await, "patched patched patched started destroyed created started");
    });
}

#[test]
fn the_sandbox_that_has_been_idle_longest_makes_room_and_none_is_shared() {
    simulate(async |sim| {
        let first = World::with(sim, "--sandboxes 2").await;
        let (second, third) = (first.other("d"), first.other("e"));
        for world in [&first, &second, &third] {
            assert_eq!(world.output(WARM).await, "");
        }
        assert_eq!((second.output(WARM).await, first.output(WARM).await), ("warm".to_owned(), String::new()));
        assert_eq!(first.life().await, "created started lost started");
    });
}

#[test]
fn a_project_with_many_sandboxes_stops_its_own_and_not_anothers() {
    simulate(async |sim| {
        let quiet = World::with(sim, "--sandboxes 2").await;
        assert_eq!(quiet.output(WARM).await, "");
        for name in ["conversations/a", "conversations/b", "conversations/c"] {
            let loud = World { sim, conversation: StreamId::parse("loud", name).unwrap() };
            assert_eq!(loud.output(WARM).await, "");
        }
        assert_eq!(quiet.output(WARM).await, "warm");
    });
}

#[test]
fn a_conversation_that_is_removed_leaves_nothing_to_the_next_of_its_name() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.output(&format!("{WARM}; touch file")).await;
        sim.remove(&world.conversation).await;
        assert_eq!(world.output(&format!("{WARM}; ls")).await, "");
    });
}
