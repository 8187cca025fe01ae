use std::collections::BTreeMap;

use everturn_contracts::{conversation::ModelCall, sources::Sources};
use everturn_sdk::testkit::simulate;
use everturn_workspace_contract::{
    files::{Content, Edit, Error, Filling},
    limits,
    workspace::{
        Contents, DELETE, EDIT, FileKind, Filled,
        MountMode::{CopyOnWrite, ReadOnly, ReadWrite},
    },
};
use serde_json::{Value, json};

use crate::world::{World, assert_refused, path, writer};

/// Returns the folder version that a mount is compared with, and the text of each file that differs from it.
async fn differences(world: &World<'_>, point: &str) -> Value {
    let (found, mut texts) = (world.files().await.differences(&path(point)).await.unwrap(), BTreeMap::new());
    for (path, file) in found.files {
        let text = match file {
            Some(file) => Some(file.text(&path).await.unwrap()),
            None => None,
        };
        texts.insert(path, text);
    }
    json!([found.version, texts])
}

#[test]
fn a_shared_folder_takes_the_changes_of_those_who_may_write_and_shows_them_to_all() {
    simulate(async |sim| {
        let author = World::new(sim).await;
        let (reader, folder) = (author.other("d"), author.folder("team", &[("plan", "one")]).await);
        author.mount("shared/team", "team", ReadWrite).await;
        reader.mount("docs", "team", ReadOnly).await;
        assert_eq!(reader.output("cat docs/plan").await, "one");

        author.call(EDIT, json!({"path": "shared/team/plan", "old": "one", "new": "two"})).await.unwrap();
        author.output("printf new >shared/team/more; printf own >shared/mine").await;
        assert_eq!(reader.output("cat docs/*").await, "newtwo");
        assert_refused(
            reader.write("docs/plan", "").await,
            "read_only: docs/plan is under a read-only mount",
        );
        let report = reader.exec("echo x >docs/plan; echo x >own").await;
        assert_eq!(report["not_saved"], json!(["docs/plan is under a read-only mount"]));
        assert_eq!(
            (&report["saved"], reader.output("cat docs/plan").await),
            (&json!(["own"]), "two".to_owned())
        );
        assert_refused(
            author.call(DELETE, json!({"path": "shared"})).await,
            "read_only: shared/team is a mount point",
        );

        reader.unmount("docs").await;
        assert_eq!(reader.output("ls").await, "own\n");
        sim.remove(&folder).await;
        assert_eq!(author.paths().await, ["shared/mine", "shared/team"]);
        assert_refused(author.write("shared/team/plan", "").await, "read_only");
    });
}

#[test]
fn changes_under_a_copy_on_write_mount_stay_in_the_conversation_with_the_tree_that_they_were_made_to() {
    simulate(async |sim| {
        let (world, name) = (World::new(sim).await, "repositories/shop");
        let (other, files) = (world.other("d"), [("a", "1"), ("b", "1"), ("src/c", "1")]);
        world.fill(name, "v1", &files).await;
        world.mount("code", name, CopyOnWrite).await;
        other.mount("code", name, CopyOnWrite).await;
        world.output("cd code; printf 2 >a; rm -r src; printf 2 >src; touch b scratch; mkdir empty").await;
        world.call(DELETE, json!({"path": "code/scratch"})).await.unwrap();
        let changed = json!(["v1", {"a": "2", "src": "2", "src/c": null}]);
        assert_eq!(differences(&world, "code").await, changed);

        world.fill(name, "v2", &[("a", "1"), ("b", "3")]).await;
        world.mount("code", name, CopyOnWrite).await;
        assert_eq!(
            (world.output("cat code/[ab]").await, differences(&world, "code").await),
            ("21".to_owned(), changed)
        );
        assert_eq!(other.output("cat code/*").await, "13");

        world.output("cd code; printf 1 >a; rm -r src empty; mkdir src; printf 1 >src/c").await;
        assert_eq!(differences(&world, "code").await, json!(["v2", {}]));
        world.write("code/b", "4").await.unwrap();
        world.unmount("code").await;
        world.mount("code", name, CopyOnWrite).await;
        assert_eq!(world.read("code/b").await.unwrap(), "3");
    });
}

#[test]
fn a_tree_of_thousands_of_files_is_one_small_event_and_small_state() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let names: Vec<_> = (0..3000).map(|number| format!("{}/{number}", number % 7)).collect();
        let files: Vec<_> = names.iter().map(|name| (name.as_str(), &name[..3])).collect();
        let folder = world.fill("repositories/big", "v1", &files).await;
        world.fill("repositories/big", "v1", &files).await;
        assert_eq!(sim.events::<Filled>(&folder).await.len(), 1);

        world.mount("code", "repositories/big", CopyOnWrite).await;
        let report = world.exec("find code -type f | wc -l; printf new >code/0/0").await;
        assert_eq!(report, json!({"exit_code": 0, "saved": ["code/0/0"], "output": "3000\n"}));
        for stream in [&folder, &world.conversation] {
            assert!(json!(sim.state::<Contents>(stream).await).to_string().len() < 1000);
        }
    });
}

#[test]
fn a_filling_that_was_overtaken_or_makes_no_tree_changes_nothing() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let folder = sim.journal().stream(&world.fill("repositories/shop", "v1", &[]).await);
        let slow = Filling::begin(&folder).await.unwrap();
        assert_eq!(slow.earlier_version(), Some("v1"));
        world.fill("repositories/shop", "v3", &[("a", "")]).await;
        assert_eq!(slow.finish("v2", writer().author).await, Err(Error::Outdated));

        let mut clashing = Filling::begin(&folder).await.unwrap();
        for name in ["a", "a/b"] {
            clashing.add(path(name), Content::new(FileKind::File, "")).await.unwrap();
        }
        assert!(matches!(clashing.finish("v4", writer().author).await, Err(Error::Conflict(_))));
        assert_eq!(sim.state::<Contents>(folder.id()).await.filled.unwrap().version, "v3");
    });
}

#[test]
fn a_patch_that_would_hide_files_or_open_a_filled_folder_to_writes_is_passed_over() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.write("own/a", "").await.unwrap();
        world.mount("good", "team", ReadOnly).await;
        for point in ["own", "own/a", "own/a/b", "good/inner", "attachments"] {
            world.mount(point, "team", ReadOnly).await;
        }
        world.mount("code", "repositories/shop", ReadWrite).await;
        assert_eq!(world.paths().await, ["good", "own/a"]);
    });
}

#[test]
fn an_edit_keeps_what_another_wrote_meanwhile_and_a_write_stops_at_a_mount_that_has_gone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.folder("team", &[("plan", "one two")]).await;
        world.mount("team", "team", ReadWrite).await;
        let (earlier, plan) = (world.files().await, path("team/plan"));
        world.write("team/plan", "one 2").await.unwrap();
        let edit = Edit { old: "one".to_owned(), new: "1".to_owned(), all: false };
        earlier.edit(&plan, &edit, &writer()).await.unwrap();
        assert_eq!(world.read("team/plan").await.unwrap(), "1 2");

        world.mount("team", "team", ReadOnly).await;
        assert_eq!(earlier.write(&plan, "late".into(), &writer()).await, Err(Error::Outdated));
    });
}

#[test]
fn the_latest_turns_folders_are_mounted_read_only_and_give_way_to_the_conversations_own() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for name in ["handbook", "notes", "skills"] {
            world.folder(name, &[("a", name)]).await;
        }
        world.fill("repositories/shop", "v1", &[("a", "shop")]).await;
        world.write("notes/a", "mine").await.unwrap();
        let begin_turn = async |knowledge: &[&str]| {
            let knowledge = knowledge.iter().map(ToString::to_string).collect();
            let sources = Sources { knowledge, skills: vec!["skills".to_owned()], memory: false };
            sim.append(&world.conversation, ModelCall { sources, ..ModelCall::default() }).await;
        };
        begin_turn(&["handbook", "notes", "repositories/shop"]).await;
        assert_eq!(world.read("handbook/a").await.unwrap(), "handbook");
        assert_eq!(
            world.output("cat handbook/a notes/a repositories/shop/a skills/a").await,
            "handbookmineshopskills"
        );
        assert_refused(world.write("handbook/b", "").await, "read_only");

        world.call(DELETE, json!({"path": "notes"})).await.unwrap();
        assert_eq!(world.read("notes/a").await.unwrap(), "notes");
        world.mount("handbook", "notes", ReadWrite).await;
        assert_eq!(world.read("handbook/a").await.unwrap(), "notes");
        world.unmount("handbook").await;
        assert_eq!(world.read("handbook/a").await.unwrap(), "handbook");

        begin_turn(&[]).await;
        assert_eq!(world.output("ls").await, "skills\n");
        for number in 0..limits::MOUNTS {
            world.mount(&format!("m{number}"), "notes", ReadOnly).await;
        }
        assert_eq!(world.files().await.contents().all_mounts().count(), limits::MOUNTS + 1);
    });
}
