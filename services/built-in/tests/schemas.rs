//! Stored events are kept for ever, so a change to this snapshot may only add optional fields and new types.

use everturn_base::{
    declared::{Declaration, EventType},
    obligation::{AttemptFailed, Deferred, Settled, Started},
};
use everturn_built_in as _;
use everturn_contracts::conversation::ModelCall;
use schemars::{
    SchemaGenerator,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Value, json};

#[test]
fn payloads_keep_their_shape() {
    // These have one shape for every obligation.
    let stages = [
        EventType::of::<Started<ModelCall>>(),
        EventType::of::<AttemptFailed<ModelCall>>(),
        EventType::of::<Deferred<ModelCall>>(),
        EventType::of::<Settled<ModelCall>>(),
    ];
    let mut generator = SchemaGenerator::new(SchemaSettings::draft2020_12());
    let declared = Declaration::all().into_iter().map(|declared| (declared.event, declared.output));
    let mut events = Vec::new();
    for (event, output) in declared.chain(stages.map(|stage| (stage, None))) {
        let payload = without_prose((event.payload)(&mut generator));
        let output = output.map(|output| without_prose(output(&mut generator)));
        events.push(
            json!({"type": event.name, "public": event.is_public, "payload": payload, "output": output}),
        );
    }
    let mut types = generator.take_definitions(true);
    types.sort_keys();
    insta::assert_json_snapshot!(without_prose(schemars::json_schema!({"events": events, "$defs": types})));
}

fn without_prose(mut schema: schemars::Schema) -> Value {
    let remove = |schema: &mut schemars::Schema| {
        schema.remove("description");
    };
    RecursiveTransform(remove).transform(&mut schema);
    schema.to_value()
}
