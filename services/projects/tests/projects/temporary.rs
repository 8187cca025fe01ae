//! Tests the removal of conversations that a client asked not to store, when no gateway removes them.

use everturn_contracts::conversation::{Message, TurnsRefused};
use everturn_projects_contract::retention::Temporary;
use everturn_sdk::{
    Fault, StreamId,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::{MINUTE, deploy};

async fn exists(sim: &Sim, stream: &StreamId) -> bool {
    !sim.journal().stream(stream).refresh().await.unwrap().is_empty()
}

async fn end(sim: &Sim, stream: &StreamId, turn: u64) {
    sim.append(stream, TurnsRefused { turns: vec![turn], error: Fault::new("test", "it has ended") }).await;
}

#[test]
fn a_temporary_conversation_outlasts_its_turn_by_its_grace_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        deploy(sim).await;
        let (temporary, kept) = (sim.stream("conversations/temporary"), sim.stream("conversations/kept"));
        sim.append(&temporary, Temporary { grace_seconds: 120 }).await;
        let turns =
            [sim.append(&temporary, Message::new("hi")).await, sim.append(&kept, Message::new("hi")).await];
        sim.advance(30 * MINUTE).await;
        end(sim, &temporary, turns[0]).await;
        end(sim, &kept, turns[1]).await;
        sim.advance(MINUTE).await;
        assert!(exists(sim, &temporary).await);
        sim.advance(2 * MINUTE).await;
        assert!(!exists(sim, &temporary).await && exists(sim, &kept).await);
    });
}

#[test]
fn a_conversation_that_takes_the_id_of_a_temporary_one_stays() {
    simulate(async |sim| {
        deploy(sim).await;
        let stream = sim.stream("conversations/c");
        sim.append(&stream, Temporary { grace_seconds: 15 }).await;
        sim.remove(&stream).await;
        let turn = sim.append(&stream, Message::new("hi")).await;
        end(sim, &stream, turn).await;
        sim.advance(30 * MINUTE).await;
        assert!(exists(sim, &stream).await);
    });
}
