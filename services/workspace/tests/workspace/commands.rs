use everturn_sdk::testkit::simulate;
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    sandbox::EXEC,
    workspace::{DELETE, EDIT, MountMode},
};
use serde_json::json;

use crate::world::{World, assert_refused};

#[test]
fn a_command_sees_the_files_and_what_it_changes_is_saved_even_if_it_fails() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for name in ["in/words", "kept", "doomed"] {
            world.write(name, "b\na\n").await.unwrap();
        }
        let report = world
            .exec("sort in/words >sorted; rm doomed; touch kept; pwd; echo \"it's\" >/dev/stderr; exit 3")
            .await;
        let output = "/workspace\nit's\n";
        assert_eq!(
            report,
            json!({"exit_code": 3, "saved": ["sorted"], "deleted": ["doomed"], "output": output})
        );
        assert_eq!(world.read("sorted").await.unwrap(), "a\nb\n");

        world.call(EDIT, json!({"path": "sorted", "old": "a", "new": "c"})).await.unwrap();
        assert_eq!(world.output("cat sorted").await, "c\nb\n");
        world.call(DELETE, json!({"path": "in"})).await.unwrap();
        assert_eq!(world.output("ls").await, "kept\nsorted\n");
    });
}

#[test]
fn another_worker_loads_exactly_what_was_saved() {
    const DESCRIBE: &str =
        r#"find . -mindepth 1 -printf '%p %y %l\n' | sort; ./run; cat -- -* hard; cksum bytes"#;
    simulate(async |sim| {
        let (world, long) = (World::new(sim).await, "long-é ".repeat(20));
        world.write("original", "same").await.unwrap();
        let making = format!(
            r#"printf '#!/bin/sh\necho ran' >run; chmod +x run; mkdir -p empty/too '{long}' locked
            printf odd >'-$(x) "q"'; ln original hard; ln original a; head -c 300000 /dev/urandom >bytes
            ln -s .//run link; ln -s '{long}' '{long}/link'; touch locked/a; chmod 0 locked/a locked"#
        );
        assert_eq!(world.exec(&making).await["not_saved"], json!(null));
        let before = world.exec(DESCRIBE).await;
        assert!(before["output"].as_str().unwrap().contains("ran\noddsame"), "{before}");
        sim.crash().await;
        assert_eq!(world.exec(DESCRIBE).await, before);
        assert_eq!(
            (&before["saved"], world.life().await.as_str()),
            (&json!(null), "created started lost started")
        );
        assert_refused(world.read("bytes").await, "file_conflict: bytes is not UTF-8");
    });
}

#[test]
fn what_cannot_be_stored_is_named_and_is_gone_by_the_next_command() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let report = world.exec(r#"mkfifo pipe; touch good "$(printf 'a\nb')" "$(printf '\377')""#).await;
        assert_eq!((&report["saved"], report["not_saved"].as_array().unwrap().len()), (&json!(["good"]), 3));
        assert_eq!(world.output("ls").await, "good\n");
    });
}

#[test]
fn a_command_that_reads_input_kills_its_group_or_leaves_a_process_behind_ends_and_harms_no_later_one() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        assert_eq!(world.output("cat; sleep 600 & printf started").await, "started");
        assert_eq!(world.exec("kill 0").await["exit_code"], 143);
        assert_eq!(world.exec("echo 'unclosed").await["exit_code"], 2);
        assert!(!world.output("cat /proc/[0-9]*/comm").await.contains("sleep"));
        assert_refused(world.call(EXEC, json!({"command": "a\0"})).await, "invalid_arguments");
        assert_eq!(world.life().await, "created started");
    });
}

#[test]
fn a_file_that_is_moved_to_where_it_cannot_be_stored_is_not_lost() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.folder("handbook", &[("rules", "")]).await;
        world.mount("docs", "handbook", MountMode::ReadOnly).await;
        world.write("notes", "mine").await.unwrap();
        let growing = format!("mv notes large; truncate -s {} large", limits::FILE_BYTES + 1);
        for (command, cause) in [
            ("mv notes docs/", "docs/notes is under a read-only mount"),
            (growing.as_str(), "large has more than 16777216 bytes"),
        ] {
            let report = world.exec(command).await;
            assert_eq!((&report["deleted"], &report["not_saved"][1]), (&json!(null), &json!(cause)));
            assert_eq!(world.output("cat notes").await, "mine");
        }
        assert_eq!(world.exec("rm -r notes docs").await["deleted"], json!(["notes"]));
    });
}
