//! Tests that the docs say what the code does.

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
    let guide = read("docs/guides/processors.md");
    let blocks: Vec<_> =
        guide.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(blocks.len() >= 3);
    for block in blocks {
        assert!(example.contains(block), "this is not in examples/refunds:\n{block}");
    }
}

#[test]
fn the_guides_to_descriptors_show_only_lines_of_tested_code() {
    let channel = ["lib", "webhook", "router", "responder", "bin/sms-gateway"]
        .map(|file| read(&format!("examples/sms/src/{file}.rs")));
    let resource = read("services/cli/tests/new_resource.rs");
    for (guide, code) in [("writing-a-channel", channel.concat()), ("adding-a-resource", resource)] {
        let guide = read(&format!("docs/guides/{guide}.md"));
        let blocks = guide.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let lines = Vec::from_iter(blocks.flat_map(str::lines));
        assert!(lines.len() > 20);
        for line in lines {
            assert!(code.lines().any(|tested| tested == line), "this line is not tested: {line}");
        }
    }
}

#[test]
fn every_limit_and_every_error_code_is_documented() {
    let crates = ["shared", "services"].into_iter().flat_map(|folder| fs::read_dir(path(folder)).unwrap());
    let files = crates.flat_map(|entry| {
        let folder = entry.unwrap().path();
        [folder.join("src/limits.rs"), folder.join("contract/src/limits.rs")]
    });
    let source = String::from_iter(files.filter_map(|file| fs::read_to_string(file).ok()));
    let limits = read("docs/reference/limits.md");
    let names = source.split("pub const ").skip(1).map(|rest| rest.split_once(':').unwrap().0);
    let names = Vec::from_iter(names.filter(|name| !["KIB", "MIB"].contains(name)));
    let (api, document) = (
        read("docs/reference/api.md"),
        serde_json::from_str::<serde_json::Value>(&read("docs/reference/openapi.json")).unwrap(),
    );
    let codes = document["components"]["schemas"]["Code"]["enum"]
        .as_array()
        .unwrap()
        .iter()
        .map(|code| code.as_str().unwrap());
    assert!(names.len() > 100 && codes.len() > 10);
    for (name, page) in names.into_iter().map(|name| (name, &limits)).chain(codes.map(|code| (code, &api))) {
        assert!(page.contains(&format!("`{name}`")), "{name} is not documented");
    }
}

/// Returns the names in the source's `event!` and `obligation!` lines.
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
        fs::write(path("docs/reference/events.md"), &page).unwrap();
    }
    assert!(read("docs/reference/events.md") == page, "it is stale: run the tests with INSTA_UPDATE=always");
}

#[test]
fn the_manuals_examples_name_only_current_models() {
    let files = [
        "README.md",
        "docs/guides/agents.md",
        "docs/operations/deploying.md",
        "docs/guides/forks.md",
        "docs/guides/models.md",
        "examples/agents.toml",
        "deploy/compose/new-env.sh",
    ];
    let text = files.map(read).concat();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/-.".contains(c));
    let named = Vec::from_iter(words.filter(|word| {
        ["openai/gpt", "anthropic/claude", "gemini/gemini"].iter().any(|it| word.starts_with(it))
    }));
    assert!(named.len() > 3);
    for model in named {
        assert!(everturn_agent::model::EXAMPLES.contains(&model), "{model} is not among the examples");
    }
}
