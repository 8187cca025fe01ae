//! As many scripts and calls as the limits allow.

use everturn_journal::{Append, NewEvent, Outcome};
use everturn_sdk::{Author, system::Paused, testkit::simulate};
use everturn_tools_contract::limits;
use serde_json::json;

use crate::world::{World, gist};

#[test]
fn a_dozen_scripts_of_a_hundred_calls_in_one_reply_are_no_runaway() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.refund(json!({})).await;
        let calls = limits::SCRIPT_CALLS;
        let source = format!(
            "return (await Promise.all(Array.from({{length: {calls}}}, (_, n) => tools.refund({{n}})))).length"
        );
        let tool = json!({"kind": "script", "source": source, "capabilities": ["refund"]});
        let call = world.declare("job", tool, json!({})).await;
        let requests = vec![NewEvent::new(Author::Processor("agent".to_owned()), &call).unwrap(); 12];
        let appended = sim.journal().stream(&world.stream).append(Append::of(requests)).await.unwrap();
        let Outcome::Committed(scripts) = appended else { panic!("{appended:?}") };
        sim.settle().await;
        assert!(sim.events::<Paused>(&world.stream).await.is_empty());
        for script in scripts {
            assert_eq!(gist(world.ended(script).await), calls.to_string());
        }
        assert_eq!(world.requests().len(), 12 * calls);
    });
}
