//! Results that are too large for the journal.

use everturn_contracts::calls::{Target, ToolCall};
use everturn_contracts::limits;
use everturn_sdk::{Outcome, Payload, Settled, testkit::simulate};
use serde_json::{Value, json};

use crate::world::{World, gist, status};

async fn read(world: &World<'_>, like: &ToolCall, arguments: Value) -> String {
    let arguments = Payload::new(&arguments).unwrap();
    gist(world.run(&ToolCall { target: Target::ReadResult, arguments, ..like.clone() }).await)
}

async fn first_settlement(world: &World<'_>) -> u64 {
    world.sim.events::<Settled<ToolCall>>(&world.stream).await[0].offset
}

#[test]
fn a_result_of_four_megabytes_is_a_blob_with_an_excerpt_and_is_fetched_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = world.refund(json!({})).await;
        world.script([status(200, &("x".repeat(4_000_000) + "the end"))]);
        let Outcome::Succeeded(result) = world.run(&call).await else { panic!("it failed") };
        assert_eq!((result.text.len(), result.whole.unwrap().bytes), (limits::EXCERPT_BYTES, 4_000_007));
        let end =
            read(&world, &call, json!({"result": first_settlement(&world).await, "from": 4_000_000})).await;
        assert_eq!(end, "the end\n[Bytes 4000000 to 4000007 of 4000007. That is its end.]");
        assert_eq!(world.requests().len(), 1);
    });
}

#[test]
fn following_each_pieces_last_line_reads_the_whole_result() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let (call, whole) = (world.refund(json!({})).await, "a日😀".repeat(7001));
        world.script([status(200, &whole)]);
        world.run(&call).await;
        let result = first_settlement(&world).await;
        let (mut text, mut next) = (String::new(), Some(json!({"result": result, "from": 0})));
        while let Some(arguments) = next {
            let piece = read(&world, &call, arguments).await;
            assert!(piece.len() <= limits::EXCERPT_BYTES);
            let (piece, onward) = piece.rsplit_once('\n').unwrap();
            text += piece;
            next = onward.split_once(" with ").map(|(_, rest)| rest.trim_end_matches(".]").parse().unwrap());
        }
        assert_eq!(text, whole);
        assert!(read(&world, &call, json!({"result": result, "from": 2})).await.starts_with('日'));
        for (result, from) in [(0, 0), (1, 0), (u64::MAX, 0), (result, u64::MAX)] {
            assert_eq!(
                read(&world, &call, json!({"result": result, "from": from})).await,
                "failed invalid_arguments"
            );
        }
    });
}
