use std::time::Duration;

use everturn_sdk::{Blob, testkit::simulate};
use everturn_workspace_contract::limits;
use everturn_workspace_contract::workspace::{Changed, DELETE, EDIT, FileEntry, FileKind};
use serde_json::json;

use crate::world::{World, assert_refused, path};

/// Records files of this size without storing any content, since quotas count only the sizes.
async fn pretend(world: &World<'_>, names: impl Iterator<Item = usize>, bytes: usize) {
    let entry = FileEntry { kind: FileKind::File, blob: Blob { bytes: bytes as u64, ..Blob::default() } };
    let files = names.map(|name| (path(&format!("old/{name}")), Some(entry.clone()))).collect();
    world.sim.append(&world.conversation, Changed { files, ..Changed::default() }).await;
}

#[test]
fn a_full_workspace_refuses_more_until_something_is_deleted() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (world, count, bytes) in
            [(world.other("many"), limits::WORKSPACE_FILES, 0), (world, 1, limits::WORKSPACE_BYTES)]
        {
            pretend(&world, 0..count, bytes).await;
            assert_refused(world.write("new", "x").await, "quota_exceeded");
            world.call(DELETE, json!({"path": "old/0"})).await.unwrap();
            world.write("new", "x").await.unwrap();
        }
    });
}

const REWRITES: usize = limits::WORKSPACE_BURST_BYTES / limits::FILE_BYTES + 1;

#[test]
fn rewriting_one_file_too_fast_stops_writes_for_a_while_and_not_for_good() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for version in 0..REWRITES {
            pretend(&world, 0..1, limits::FILE_BYTES - version).await;
        }
        assert_refused(world.write("new", "x").await, "quota_exceeded: too much was written");
        world.call(DELETE, json!({"path": "old"})).await.unwrap();
        sim.crash_for(Duration::from_secs(24 * 60 * 60)).await;
        world.write("new", "x").await.unwrap();
    });
}

#[test]
fn storing_a_file_again_as_it_is_does_not_count_as_writing_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for _ in 0..REWRITES {
            pretend(&world, 0..1, limits::FILE_BYTES).await;
        }
        world.write("new", "x").await.unwrap();
    });
}

#[test]
fn a_file_that_would_be_too_large_stays_as_it_was() {
    simulate(async |sim| {
        let (world, text) = (World::new(sim).await, "x".repeat(5000));
        world.write("a", &text).await.unwrap();
        let edit = json!({"path": "a", "old": "x", "new": text, "all": true});
        assert_refused(world.call(EDIT, edit).await, "quota_exceeded");

        let report = world.exec(&format!("truncate -s {} a; touch b", limits::FILE_BYTES + 1)).await;
        assert_eq!(
            (&report["saved"], &report["not_saved"]),
            (&json!(["b"]), &json!(["a has more than 16777216 bytes"]))
        );
        assert_eq!(world.output("cat a").await, text);
    });
}

#[test]
fn a_command_that_goes_over_the_quota_saves_nothing_and_says_so() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for making in ["touch", "mkdir"] {
            let report =
                world.exec(&format!("seq 0 {} | xargs {making}; echo done", limits::WORKSPACE_FILES)).await;
            assert!(report["not_saved"][0].as_str().unwrap().contains("may write 10000 files"), "{report}");
            assert_eq!(
                (report["output"].as_str(), world.output("ls").await),
                (Some("done\n"), String::new())
            );
        }
    });
}
