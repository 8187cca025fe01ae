use everturn_contracts::{
    calls::{Target, ToolCall, ToolResult},
    conversation::{File, Message},
};
use everturn_sdk::{Outcome, Settled, testkit::simulate};
use everturn_workspace_contract::limits;
use everturn_workspace_contract::workspace::{DELETE, EDIT, LIST, MountMode, READ, SEND, WRITE};
use serde_json::{Value, json};

use crate::world::{SECOND, World, assert_refused, request};

async fn listed(world: &World<'_>, arguments: Value) -> Value {
    world.call(LIST, arguments).await.unwrap().parse().unwrap()
}

#[test]
fn files_are_written_edited_listed_and_deleted() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (path, text) in
            [("notes/a.md", "one two two"), ("/workspace/notes/b/c", "é"), ("./notes.txt", "")]
        {
            world.write(path, text).await.unwrap();
        }
        let edit = async |old, all| {
            world.call(EDIT, json!({"path": "notes/a.md", "old": old, "new": "2", "all": all})).await
        };
        assert_refused(edit("two", false).await, "file_conflict: `old` occurs 2 times");
        assert_refused(edit("six", false).await, "file_conflict: `old` does not occur");
        edit("two", true).await.unwrap();
        assert_eq!(world.read("notes/a.md").await.unwrap(), "one 2 2");

        let top = json!([{"path": "notes", "kind": "directory", "bytes": 9}, {"path": "notes.txt", "kind": "file", "bytes": 0}]);
        assert_eq!(listed(&world, json!({})).await["files"], top);
        assert_eq!(listed(&world, json!({"path": "notes"})).await["files"][1]["path"], "notes/b");
        assert_eq!(
            listed(&world, json!({"path": "notes", "recursive": true})).await["files"][1]["path"],
            "notes/b/c"
        );

        assert_refused(world.write("notes", "").await, "file_conflict: notes is a directory");
        assert_refused(world.read("notes").await, "file_conflict: notes is a directory");
        assert_refused(world.write("notes.txt/x", "").await, "file_conflict: notes.txt is not a directory");
        world.call(DELETE, json!({"path": "notes"})).await.unwrap();
        assert_refused(world.call(DELETE, json!({"path": "notes"})).await, "file_not_found");
        assert_eq!(world.paths().await, ["notes.txt"]);
        assert_refused(world.other("d").read("notes.txt").await, "file_not_found");
    });
}

#[test]
fn a_file_that_is_sent_is_the_users_to_see_with_its_name_and_type() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.folder("shared", &[("terms.pdf", "%PDF-1")]).await;
        world.mount("docs", "shared", MountMode::ReadOnly).await;
        for (path, text) in
            [("out/Orders.CSV", "a,b"), ("notes.log", "hi"), ("core.bin", "\0"), ("none.txt", "")]
        {
            world.write(path, text).await.unwrap();
        }
        for (path, name, media_type, content) in [
            ("out/Orders.CSV", "Orders.CSV", "text/csv", "a,b"),
            ("notes.log", "notes.log", "text/plain", "hi"),
            ("core.bin", "core.bin", "application/octet-stream", "\0"),
            ("none.txt", "none.txt", "text/plain", ""),
            ("docs/terms.pdf", "terms.pdf", "application/pdf", "%PDF-1"),
        ] {
            let Outcome::Succeeded(result) = world.outcome(SEND, json!({"path": path})).await else {
                panic!("{path} was not sent")
            };
            let file = &result.files[0];
            assert_eq!((result.for_user, &*file.name, &*file.media_type), (true, name, media_type));
            assert_eq!(
                sim.journal().stream(&world.conversation).blob(&file.blob).await.unwrap().unwrap(),
                content
            );
        }
        assert_refused(world.call(SEND, json!({"path": "out"})).await, "file_conflict: out is a directory");
        assert_refused(world.call(SEND, json!({"path": "gone"})).await, "file_not_found");
        let read = world.outcome(READ, json!({"path": "docs/terms.pdf"})).await;
        assert!(matches!(read, Outcome::Succeeded(ToolResult { for_user: false, .. })));
    });
}

#[test]
fn no_tool_takes_a_path_that_leaves_the_workspace() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let long = "x".repeat(256);
        for path in
            ["../a", "a/../../b", "/other/a", "/workspace/../a", "/workspaces/a", "a\nb", "a\0", &long]
        {
            for tool in [READ, WRITE, EDIT, LIST, DELETE, SEND] {
                let arguments = json!({"path": path, "text": "", "old": "a", "new": "b"});
                assert_refused(world.call(tool, arguments).await, "invalid_arguments: path");
            }
        }
        assert_refused(world.call(DELETE, json!({"path": "."})).await, "invalid_arguments: path");
        assert!(world.paths().await.is_empty());
    });
}

#[test]
fn a_file_saved_on_windows_is_edited_like_a_clean_one_and_stays_as_it_was_saved() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.write("a", "\u{feff}one\r\ntwo\r\n").await.unwrap();
        world.call(EDIT, json!({"path": "a", "old": "one\ntwo", "new": "1\n2\n3"})).await.unwrap();
        assert_eq!(world.read("a").await.unwrap(), "1\r\n2\r\n3\r\n");
        let stored = world.files().await.file(&crate::world::path("a")).await.unwrap().bytes().await.unwrap();
        assert_eq!(stored, "\u{feff}1\r\n2\r\n3\r\n");
    });
}

#[test]
fn a_long_file_and_a_long_list_come_in_pieces_that_add_up() {
    simulate(async |sim| {
        let (world, text) = (World::new(sim).await, "日本語".repeat(5000));
        world.write("long", &text).await.unwrap();
        let mut read = String::new();
        while read.len() < text.len() {
            let piece = world.call(READ, json!({"path": "long", "from": read.len()})).await.unwrap();
            read += piece.split("\n[Bytes").next().unwrap();
        }
        assert_eq!(read, text);

        world.output("mkdir many; cd many; seq 600 | xargs touch").await;
        let (mut after, mut counts) = (json!(""), Vec::new());
        while !after.is_null() {
            let piece = listed(&world, json!({"path": "many", "after": after})).await;
            counts.push(piece["files"].as_array().unwrap().len());
            after = piece["next"].clone();
        }
        assert!(counts.len() > 1 && counts.iter().sum::<usize>() == 600, "{counts:?}");
        assert!(world.files().await.contents().received.is_empty());
    });
}

#[test]
fn the_calls_of_one_step_are_made_in_order() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append_undelivered(&world.conversation, request(WRITE, &json!({"path": "a", "text": "1"}))).await;
        for number in 1..5 {
            let arguments = json!({"path": "a", "old": number.to_string(), "new": (number + 1).to_string()});
            sim.append_undelivered(&world.conversation, request(EDIT, &arguments)).await;
        }
        sim.advance(SECOND).await;
        assert_eq!(world.read("a").await.unwrap(), "5");
    });
}

#[test]
fn attachments_and_large_results_appear_read_only_whatever_their_names() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let blob = sim.journal().stream(&world.conversation).put_blob(&"a,b".into()).await.unwrap();
        let file = |name: &str| File {
            name: name.to_owned(),
            media_type: "text/csv".to_owned(),
            blob: blob.clone(),
        };
        let files = ["a.csv", "a.csv", "../../b", ".."].map(file).into();
        sim.append(&world.conversation, Message { files, ..Message::new("look") }).await;
        let call = ToolCall { target: Target::ReadResult, ..request(READ, &json!({})) };
        let request = sim.append(&world.conversation, call).await;
        let outcome = Outcome::Succeeded(ToolResult { whole: Some(blob.clone()), .."a".to_owned().into() });
        sim.append(&world.conversation, Settled::<ToolCall> { request, attempt: 0, outcome }).await;

        let names = ["1/.._.._b", "1/2-a.csv", "1/4-..", "1/a.csv"].map(|name| format!("attachments/{name}"));
        assert_eq!(world.paths().await, [&names[..], &["tool-results/3.txt".to_owned()]].concat());
        assert_eq!(world.read("attachments/1/a.csv").await.unwrap(), "a,b");
        assert_eq!(world.output("cat attachments/1/a.csv tool-results/3.txt").await, "a,ba,b");
        assert_refused(world.write("attachments/1/a.csv", "").await, "read_only");
        assert_refused(world.call(DELETE, json!({"path": "tool-results"})).await, "read_only");

        for _ in 0..limits::RECEIVED_FILES / limits::ATTACHMENTS {
            let files = vec![file("c"); limits::ATTACHMENTS];
            sim.append(&world.conversation, Message { files, ..Message::new("more") }).await;
        }
        assert_eq!(world.paths().await.len(), limits::RECEIVED_FILES);
        assert_refused(world.read("attachments/1/a.csv").await, "file_not_found");
    });
}
