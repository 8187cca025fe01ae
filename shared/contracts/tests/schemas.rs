//! Stored events stay for ever. A change to this snapshot may only add optional fields and new types.

use everturn_base::{
    Event,
    obligation::{AttemptFailed, Settled, Started},
    system,
};
use everturn_contracts::schedule;
use everturn_contracts::{agent::Agent, conversation};
use schemars::{SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

fn entry<E: Event>(generator: &mut SchemaGenerator) -> Value {
    json!({"type": E::TYPE, "public": E::PUBLIC, "payload": generator.subschema_for::<E>()})
}

#[test]
fn payloads_keep_their_shape() {
    let without_prose =
        RecursiveTransform(|schema: &mut schemars::Schema| drop(schema.remove("description")));
    let mut generator = SchemaSettings::draft2020_12().with_transform(without_prose).into_generator();
    let events = [
        entry::<Agent>,
        entry::<conversation::Created>,
        entry::<conversation::Message>,
        entry::<conversation::CancelRequested>,
        entry::<conversation::TurnsRefused>,
        entry::<conversation::ModelCall>,
        entry::<Started<conversation::ModelCall>>,
        entry::<AttemptFailed<conversation::ModelCall>>,
        entry::<Settled<conversation::ModelCall>>,
        entry::<everturn_contracts::erasure::Erasure>,
        entry::<everturn_contracts::retention::Retention>,
        entry::<everturn_contracts::retention::Changed>,
        entry::<Settled<everturn_contracts::retention::Sweep>>,
        entry::<schedule::Schedule>,
        entry::<schedule::Firing>,
        entry::<Settled<schedule::Firing>>,
        entry::<schedule::ScriptDue>,
        entry::<schedule::Owner>,
        entry::<schedule::Kept>,
        entry::<schedule::Dropped>,
        entry::<system::Removed>,
        entry::<system::DependentAdded>,
        entry::<system::ReferrerAdded>,
        entry::<system::ReferentRemoved>,
        entry::<system::ErrorOccurred>,
        entry::<system::Paused>,
        entry::<system::Resumed>,
        entry::<system::CrossPostRefused>,
        entry::<system::DefinitionDeleted>,
    ]
    .map(|entry| entry(&mut generator));
    insta::assert_json_snapshot!(json!({"events": events, "$defs": generator.take_definitions(true)}));
}
