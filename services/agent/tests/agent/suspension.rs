use everturn_contracts::{
    agent::Agent,
    conversation::CancelRequested,
    project::{self, Limits, Project},
    turns::Status,
};
use everturn_sdk::testkit::{Sim, simulate};

use crate::world::{Act, MINUTE, SECOND, World, busy, call, tool};

async fn set_suspended(sim: &Sim, suspended: bool) {
    let project = Project { limits: Limits { suspended, ..Limits::default() }, ..Project::default() };
    sim.append(&project::stream("default").unwrap(), project).await;
}

#[test]
fn a_message_waits_out_a_suspension_at_no_cost_and_across_a_crash() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        set_suspended(sim, true).await;
        let turn = world.say("hi").await;
        sim.advance(MINUTE).await;
        sim.crash().await;
        sim.advance(2 * MINUTE).await;
        let commits = sim.commits();
        // This is longer than a model call's deadline.
        sim.advance(15 * MINUTE).await;
        assert_eq!(
            (world.calls(), world.turn(turn).await.status, sim.commits()),
            (0, Status::Queued, commits)
        );

        set_suspended(sim, false).await;
        sim.advance(3 * SECOND).await;
        assert_eq!((world.calls(), world.turn(turn).await.status), (1, Status::Succeeded));
    });
}

#[test]
fn a_turn_stops_where_it_is_and_goes_on_from_there_unless_it_is_cancelled() {
    for (is_cancelled, status, performed) in [(false, Status::Succeeded, 1), (true, Status::Cancelled, 0)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.equip(Agent::default(), [("refund", tool())]).await;
            world.script([Act::Fail(busy(Some(10 * SECOND))), call("refund", "{}")]);
            let turn = world.say("hi").await;
            set_suspended(sim, true).await;
            sim.advance(MINUTE).await;
            assert_eq!((world.calls(), world.performed()), (1, 0));
            if is_cancelled {
                sim.append(&world.stream, CancelRequested { turn }).await;
                assert_eq!(world.turn(turn).await.status, Status::Cancelled);
            }
            set_suspended(sim, false).await;
            sim.advance(20 * SECOND).await;
            assert_eq!((world.turn(turn).await.status, world.performed()), (status, performed));
        });
    }
}
