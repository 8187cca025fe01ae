//! The docs say what the code does.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

#[test]
fn the_guides_code_is_the_tested_example() {
    let example = ["src/lib.rs", "src/main.rs", "tests/refunds.rs"]
        .map(|file| read(&format!("examples/refunds/{file}")))
        .concat();
    let guide = read("docs/processors.md");
    let blocks: Vec<_> =
        guide.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(blocks.len() >= 3);
    for block in blocks {
        assert!(example.contains(block), "this is not in examples/refunds:\n{block}");
    }
}

#[test]
fn every_limit_and_every_error_code_is_documented() {
    let (source, limits) = (read("shared/base/src/limits.rs"), read("docs/limits.md"));
    let names: Vec<_> =
        source.split("pub const ").skip(1).map(|rest| rest.split_once(':').unwrap().0).collect();
    let (api, document) =
        (read("docs/api.md"), serde_json::from_str::<serde_json::Value>(&read("docs/openapi.json")).unwrap());
    let codes = document["components"]["schemas"]["Code"]["enum"]
        .as_array()
        .unwrap()
        .iter()
        .map(|code| code.as_str().unwrap());
    assert!(names.len() > 10 && codes.len() > 10);
    for (name, page) in names.into_iter().map(|name| (name, &limits)).chain(codes.map(|code| (code, &api))) {
        assert!(page.contains(&format!("`{name}`")), "{name} is not documented");
    }
}

/// The names in the source's `event!` and `obligation!` lines.
fn declared_in(path: &Path) -> Vec<String> {
    if path.is_dir() && !path.ends_with("tests") {
        return fs::read_dir(path).unwrap().flat_map(|entry| declared_in(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let name = |line: &str| {
        let arguments = line.strip_prefix("event!(").or(line.strip_prefix("obligation!("))?;
        Some(arguments.split_once(" = \"")?.1.split_once('"')?.0.to_owned())
    };
    fs::read_to_string(path).unwrap().lines().filter_map(name).collect()
}

#[tokio::test]
async fn the_event_reference_is_current() {
    let printed = crate::support::program::command("everturn").arg("events").output().await.unwrap();
    let page = String::from_utf8(printed.stdout).unwrap();
    let declared = [declared_in(&path("shared")), declared_in(&path("services"))].concat();
    assert!(declared.len() > 50);
    for name in declared {
        assert!(page.contains(&format!("### `{name}")), "`everturn` does not link the event {name}");
    }
    if std::env::var_os("INSTA_UPDATE").is_some_and(|update| update == "always") {
        fs::write(path("docs/events.md"), &page).unwrap();
    }
    assert!(read("docs/events.md") == page, "it is stale: run the tests with INSTA_UPDATE=always");
}
