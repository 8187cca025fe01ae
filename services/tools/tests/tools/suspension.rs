//! Calls that were requested before their project was suspended.

use everturn_contracts::project::{self, Limits, Project};
use everturn_sdk::testkit::{Sim, simulate};
use serde_json::json;

use crate::world::{MINUTE, World, gist};

async fn set_suspended(sim: &Sim, suspended: bool) {
    let project = Project { limits: Limits { suspended, ..Limits::default() }, ..Project::default() };
    sim.append(&project::stream("default").unwrap(), project).await;
}

#[test]
fn a_call_is_made_only_once_the_suspension_is_lifted() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let refund = world.refund(json!({})).await;
        set_suspended(sim, true).await;
        let call = world.request(&refund).await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(world.requests().len(), 0);
        set_suspended(sim, false).await;
        assert_eq!((gist(world.ended(call).await).as_str(), world.requests().len()), (r#"{"cents":5}"#, 1));
    });
}
