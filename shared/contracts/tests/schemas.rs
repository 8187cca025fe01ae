//! Stored events stay for ever. A change to this snapshot may only add optional fields and new types.

use std::{fs, path::Path};

use everturn_base::{
    Event, Obligation,
    obligation::{AttemptFailed, Deferred, Settled, Started},
    system,
};
use everturn_contracts::*;
use schemars::{SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

fn event<E: Event>(generator: &mut SchemaGenerator) -> Value {
    json!({"type": E::TYPE, "public": E::PUBLIC, "payload": generator.subschema_for::<E>()})
}

fn obligation<O: Obligation>(generator: &mut SchemaGenerator) -> Value {
    json!({"request": event::<O>(generator), "output": generator.subschema_for::<O::Output>()})
}

const DECLARED: &[fn(&mut SchemaGenerator) -> Value] = &[
    event::<agent::Agent>,
    event::<approval::Asked>,
    event::<approval::Decided>,
    event::<calls::Refused>,
    event::<calls::Overdue>,
    event::<calls::Resolved>,
    event::<connection::Connection>,
    event::<context::Restarted>,
    event::<context::Cleared>,
    event::<conversation::Created>,
    event::<conversation::Message>,
    event::<conversation::CancelRequested>,
    event::<conversation::Titled>,
    event::<conversation::PrincipalSet>,
    event::<conversation::Paused>,
    event::<conversation::Resumed>,
    event::<conversation::TurnsPaused>,
    event::<conversation::TurnsRefused>,
    event::<device::Enrolled>,
    event::<device::Unregistered>,
    event::<device::Deleted>,
    event::<egress::Egress>,
    event::<external::Heard>,
    event::<external::Ended>,
    event::<fork::Forked>,
    event::<fork::LeftOut>,
    event::<hook::Alias>,
    event::<inbox::Opened>,
    event::<inbox::Closed>,
    event::<mounts::Mounted>,
    event::<mounts::Unmounted>,
    event::<notification::Raised>,
    event::<notification::Withdrawn>,
    event::<project::Project>,
    event::<repository::Repository>,
    event::<repository::Outdated>,
    event::<retention::Retention>,
    event::<retention::Changed>,
    event::<sandbox::Created>,
    event::<sandbox::Started>,
    event::<sandbox::Stopped>,
    event::<sandbox::Destroyed>,
    event::<sandbox::VariablesPatched>,
    event::<schedule::Schedule>,
    event::<schedule::ScriptDue>,
    event::<schedule::Owner>,
    event::<schedule::Kept>,
    event::<schedule::Dropped>,
    event::<secret::Secret>,
    event::<secret::Used>,
    event::<task::Assigned>,
    event::<task::Withdrawn>,
    event::<task::Waiting>,
    event::<task::Finished>,
    event::<token::Token>,
    event::<tool::Tool>,
    event::<webhook::Webhook>,
    event::<webhook::Advanced>,
    event::<webhook::Stalled>,
    event::<webhook::Resumed>,
    event::<workspace::FolderCreated>,
    event::<workspace::Changed>,
    event::<workspace::Filled>,
    event::<workspace::MountsPatched>,
    event::<system::Removed>,
    event::<system::DependentAdded>,
    event::<system::ReferrerAdded>,
    event::<system::ReferentRemoved>,
    event::<system::ErrorOccurred>,
    event::<system::Paused>,
    event::<system::Resumed>,
    event::<system::CrossPostRefused>,
    event::<system::DefinitionDeleted>,
    obligation::<calls::ToolCall>,
    obligation::<context::Compaction>,
    obligation::<conversation::ModelCall>,
    obligation::<conversation::HostedCall>,
    obligation::<erasure::Erasure>,
    obligation::<external::Cutoff>,
    obligation::<hook::Received>,
    obligation::<hook::OpenThread>,
    obligation::<hook::Redelivery>,
    obligation::<judgement::Judgement>,
    obligation::<mounts::Listing>,
    obligation::<notification::Addressing>,
    obligation::<notification::Push>,
    obligation::<notification::ReceiptCheck>,
    obligation::<project::Removal>,
    obligation::<repository::Link>,
    obligation::<repository::Import>,
    obligation::<retention::Sweep>,
    obligation::<schedule::Firing>,
    obligation::<token::Disposal>,
];

#[test]
fn payloads_keep_their_shape() {
    let without_prose =
        RecursiveTransform(|schema: &mut schemars::Schema| drop(schema.remove("description")));
    let mut generator = SchemaSettings::draft2020_12().with_transform(without_prose).into_generator();
    // These have one shape for every obligation.
    type Any = conversation::ModelCall;
    let stages =
        [event::<Started<Any>>, event::<AttemptFailed<Any>>, event::<Deferred<Any>>, event::<Settled<Any>>];
    let events: Vec<_> = DECLARED.iter().chain(&stages).map(|entry| entry(&mut generator)).collect();
    insta::assert_json_snapshot!(json!({"events": events, "$defs": generator.take_definitions(true)}));
}

#[test]
fn every_event_is_in_the_snapshot() {
    fn declarations(path: &Path) -> std::io::Result<usize> {
        if path.is_dir() {
            return fs::read_dir(path)?.map(|entry| declarations(&entry?.path())).sum();
        }
        let declares = |line: &&str| line.starts_with("event!(") || line.starts_with("obligation!(");
        Ok(fs::read_to_string(path)?.lines().filter(declares).count())
    }
    let count = |path| declarations(&Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    assert_eq!(DECLARED.len(), count("src") + count("../base/src/system.rs"));
}
