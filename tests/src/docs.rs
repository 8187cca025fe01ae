//! The docs say what the code does.

use std::{fs, path::PathBuf};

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
