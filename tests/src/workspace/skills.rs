//! Compares the reading of skills with that of `skills-ref`, the format's reference library.
//!
//! To compare your own skills too, set `EVERTURN_TEST_SKILLS` to a directory that holds them.

use std::{collections::BTreeMap, fs, path::Path};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::store;
use crate::{
    api::desk::text,
    support::{
        api::{Api, encode},
        installation::Stack,
        python::python,
    },
};

const REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/skills");
/// These are valid here, and not for the reference, which takes neither a byte order mark nor all of YAML.
const ONLY_VALID_HERE: [&str; 4] = ["blank-line", "bom", "flow", "utf16"];

/// Returns the corpus: each skill's directory, its file, and a part of the reason if it is not valid.
fn corpus() -> Vec<(String, Vec<u8>, &'static str)> {
    let file = |name: &str, fields: &str| format!("---\nname: {name}\n{fields}\n---\n# Steps\n\n---\nGo.\n");
    let described = |name: &str| file(name, "description: Café");
    let (longest, too_long) = ("n".repeat(64), "n".repeat(65));
    let mut corpus = Vec::new();
    for (name, reason) in [
        ("plain-2", ""),
        ("123", ""),
        ("null", ""),
        ("résumé", ""),
        ("技能", ""),
        (&longest, ""),
        (&too_long, "65 characters"),
        ("Upper", "lower-case"),
        ("two--hyphens", "single hyphens"),
        ("last-", "single hyphens"),
        ("under_score", "letters and digits"),
    ] {
        corpus.push((name.to_owned(), described(name).into_bytes(), reason));
    }
    for (name, fields, reason) in [
        (
            "all",
            "description: A\nlicense: MIT\nallowed-tools: Bash(git:*) Read\ncompatibility: B\nmetadata:\n  v: 1.0",
            "",
        ),
        ("folded", "description: >\n  One\n  two\n# A comment", ""),
        ("literal", "description: |\n  One\n  <two> & three", ""),
        ("quoted", "description: \"Use it: \\\"now\\\"\"", ""),
        ("number", "description: 1.50", ""),
        ("longest", &format!("description: {}", "é".repeat(1024)), ""),
        ("flow", "description: A\nallowed-tools: [Read, Write]", ""),
        ("wordy", &format!("description: {}", "é".repeat(1025)), "1025 characters"),
        ("picky", &format!("description: A\ncompatibility: {}", "c".repeat(501)), "501 characters"),
        ("undescribed", "license: MIT", "`description` is missing"),
        ("blank", "description: ' '", "`description` is missing"),
        ("unknown", "description: A\nversion: 1", "version"),
        ("colon", "description: Use it when: asked", "line 3"),
        ("twice", "description: A\ndescription: B", "description"),
        ("list", "description:\n  - A", "not valid"),
        ("anchors", "description: A\nmetadata:\n  a: &a [x, x]\n  b: [*a, *a]", "not valid"),
        (
            "nested",
            &format!("description: A\nmetadata: {}{}", "[".repeat(5000), "]".repeat(5000)),
            "not valid",
        ),
        ("endless", &format!("description: {}", "d".repeat(20_000)), "does not end within"),
        ("huge", &format!("description: {}", "d".repeat(300_000)), "the limit is 262144"),
    ] {
        corpus.push((name.to_owned(), file(name, fields).into_bytes(), reason));
    }
    let utf16 = format!("\u{feff}{}", described("utf16"));
    for (directory, bytes, reason) in [
        ("deep/down/here", described("here").into_bytes(), ""),
        ("crlf", file("crlf", "description: |\n  One\n  two").replace('\n', "\r\n").into_bytes(), ""),
        ("bom", format!("\u{feff}{}", described("bom")).into_bytes(), ""),
        ("utf16", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(), ""),
        ("blank-line", format!("\n{}", described("blank-line")).into_bytes(), ""),
        ("elsewhere", described("other").into_bytes(), "that of its directory"),
        ("nameless", b"---\ndescription: A\n---\n".to_vec(), "`name` is missing"),
        ("unclosed", b"---\nname: unclosed\ndescription: A\n".to_vec(), "between two lines"),
        ("empty", Vec::new(), "between two lines"),
        ("latin1", b"---\nname: latin1\ndescription: Caf\xe9\n---\n".to_vec(), "not UTF-8"),
    ] {
        corpus.push((directory.to_owned(), bytes, reason));
    }
    corpus
}

/// Stores the skills under `top` in a folder, and checks that both readers agree. Returns the reasons, by path.
async fn compare(api: &Api, folder: &str, top: &Path, only_valid_here: &[&str]) -> BTreeMap<String, String> {
    let python = python("skills", &Path::new(REFERENCE).join("requirements.txt")).await;
    let judged = Command::new(python).arg(format!("{REFERENCE}/judge.py")).arg(top).output().await.unwrap();
    assert!(judged.status.success(), "{}", String::from_utf8_lossy(&judged.stderr));
    let mut expected: BTreeMap<String, Value> = serde_json::from_slice(&judged.stdout).unwrap();
    assert!(!expected.is_empty());
    for path in expected.keys() {
        let url = Vec::from_iter(path.split('/').map(encode)).join("/");
        store(api, &format!("folders/{folder}/files/{url}"), fs::read(top.join(path)).unwrap()).await;
    }
    let listed = api.get(&format!("folders/{folder}/skills")).await;
    let (mut found, mut reasons) = (BTreeMap::new(), BTreeMap::new());
    for skill in listed["skills"].as_array().unwrap() {
        found.insert(text(&skill["path"]).to_owned(), json!([skill["name"], skill["description"]]));
    }
    for problem in listed["problems"].as_array().unwrap() {
        found.insert(text(&problem["path"]).to_owned(), Value::Null);
        reasons.insert(text(&problem["path"]).to_owned(), text(&problem["reason"]).to_owned());
    }
    for path in only_valid_here.iter().map(|directory| format!("{directory}/SKILL.md")) {
        assert!(
            expected.remove(&path).unwrap().is_null() && found.remove(&path).unwrap().is_array(),
            "{path}"
        );
    }
    assert_eq!(found.len(), expected.len());
    for (path, expected) in &expected {
        assert_eq!(&found[path], expected, "{path}: {:?}", reasons.get(path));
    }
    println!("{folder}: both readers agree on {} skills; these are not valid: {reasons:#?}", expected.len());
    reasons
}

#[tokio::test]
async fn skills_are_read_as_the_reference_reads_them_and_a_declaration_warns_of_what_is_unusable() {
    let (Stack { api, .. }, top) = (&Stack::start().await, tempfile::tempdir().unwrap());
    for (directory, bytes, _) in corpus() {
        fs::create_dir_all(top.path().join(&directory)).unwrap();
        fs::write(top.path().join(directory).join("SKILL.md"), bytes).unwrap();
    }
    let reasons = compare(api, "corpus", top.path(), &ONLY_VALID_HERE).await;
    for (directory, _, part) in corpus() {
        let reason = reasons.get(&format!("{directory}/SKILL.md"));
        assert!(
            reason.map_or(part.is_empty(), |it| !part.is_empty() && it.contains(part)),
            "{directory}: {reason:?}"
        );
    }
    if let Some(own) = std::env::var_os("EVERTURN_TEST_SKILLS") {
        compare(api, "own", Path::new(&own), &[]).await;
    }

    store(api, "folders/one/files/skill.md", "---\nname: top\ndescription: A\n---").await;
    store(api, "folders/one/files/bad/SKILL.md", "").await;
    assert_eq!(
        api.get("folders/one/skills").await["skills"],
        json!([{"name": "top", "description": "A", "path": "skill.md"}])
    );
    assert_eq!(api.refused(Method::GET, "folders/none/skills", json!({})).await, "folder_not_found");
    let agent = api.put("agents/default", json!({"knowledge": ["none", "corpus"], "skills": ["one"]})).await;
    let codes = agent["warnings"].as_array().unwrap().iter().map(|warning| text(&warning["code"]));
    assert_eq!(Vec::from_iter(codes), ["folder_not_found", "skill_invalid"]);
    for name in ["..", "/a", "a/", "a//b", "attachments"] {
        let (status, problem) = api.call(Method::PUT, "agents/default", json!({"knowledge": [name]})).await;
        assert_eq!((status, text(&problem["field"])), (400, "knowledge[0]"), "{name}");
    }
    api.ask("c", json!({"text": "hi"})).await;
    let mount = json!({"folder": "one", "mode": "read_only", "changes": 0, "from_agent": true});
    assert_eq!(api.get("conversations/c/mounts").await["one"], mount);
}
