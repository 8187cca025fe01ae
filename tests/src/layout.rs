//! The rules of the layout: which crate may depend on which, and that the gateway has no import circles.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

/// The folders in `shared/` that know nothing of agents.
const KERNEL: [&str; 9] =
    ["base", "broker", "fleet", "http", "journal", "processor", "service", "telemetry", "testkit"];
const BUILT_IN: &str = "services/built-in";
const CLI: &str = "services/cli";
/// The crates that reach the journal, which a domain may use only through the SDK.
const BEHIND_THE_SDK: [&str; 4] = ["shared/broker", "shared/fleet", "shared/journal", "shared/processor"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// The edges of a graph, by the node that they leave.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Returns every node that can be reached from `start` by one edge or more.
fn reachable<'a>(graph: &'a Graph, start: &str) -> BTreeSet<&'a str> {
    let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(graph.get(start).into_iter().flatten()));
    while let Some(node) = next.pop() {
        if found.insert(node.as_str()) {
            next.extend(graph.get(node).into_iter().flatten());
        }
    }
    found
}

fn metadata() -> Value {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version", "1"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Returns what each crate is built with, leaving out what only its tests use. A crate of the workspace is named
/// by its folder.
fn dependencies() -> Graph {
    let metadata = metadata();
    let workspace = format!("{}/", metadata["workspace_root"].as_str().unwrap());
    let folder = |path: &str| path.trim_start_matches(&workspace).trim_end_matches("/Cargo.toml").to_owned();
    let edges = |package: &Value| {
        let used = package["dependencies"].as_array().unwrap().iter().filter(|used| used["kind"] != "dev");
        let names = used.map(|used| folder(used["path"].as_str().or(used["name"].as_str()).unwrap()));
        (folder(package["manifest_path"].as_str().unwrap()), names.collect())
    };
    metadata["packages"].as_array().unwrap().iter().map(edges).collect()
}

fn is_kernel(folder: &str) -> bool {
    folder.strip_prefix("shared/").is_some_and(|name| KERNEL.contains(&name))
}

fn is_contract(folder: &str) -> bool {
    folder.ends_with("/contract")
}

/// Returns the rule that forbids one crate to depend on another, if there is one.
fn rule_against(graph: &Graph, from: &str, to: &str) -> Option<&'static str> {
    let is_to_service = to.starts_with("services/");
    let has_axum = |folder: &str| folder == "axum" || reachable(graph, folder).contains("axum");
    if is_kernel(from) && graph.contains_key(to) && !is_kernel(to) {
        Some("the kernel depends on no product crate")
    } else if from.starts_with("shared/") && is_to_service {
        Some("shared crates depend on no service")
    } else if from.starts_with("services/")
        && from != CLI
        && is_to_service
        && to != BUILT_IN
        && !is_contract(to)
    {
        Some("a service depends only on other services' contracts")
    } else if (is_contract(from) || from == "shared/contracts") && has_axum(to) {
        Some("contracts do not depend on axum")
    } else if graph.contains_key(&format!("{from}/contract")) && BEHIND_THE_SDK.contains(&to) {
        Some("built-in domains reach the journal only through the SDK")
    } else {
        None
    }
}

fn broken_rules(graph: &Graph) -> Vec<String> {
    let edges = graph.iter().flat_map(|(from, used)| used.iter().map(move |to| (from, to)));
    edges
        .filter_map(|(from, to)| Some(format!("{from} -> {to}: {}", rule_against(graph, from, to)?)))
        .collect()
}

#[test]
fn the_crates_keep_the_dependency_rules() {
    let graph = dependencies();
    assert!(KERNEL.iter().all(|name| graph.contains_key(&format!("shared/{name}"))));
    assert_eq!(broken_rules(&graph), [""; 0]);
}

#[test]
fn each_dependency_rule_catches_a_dependency_that_breaks_it() {
    let graph = dependencies();
    for (from, to, rule) in [
        ("shared/journal", "shared/contracts", "the kernel"),
        ("shared/conversation", "services/workspace/contract", "shared crates"),
        ("services/gateway", "services/agent", "a service"),
        ("services/slack/contract", "axum", "contracts"),
        ("services/slack/contract", "shared/service", "contracts"),
        ("services/slack", "shared/journal", "built-in domains"),
    ] {
        let mut broken = graph.clone();
        assert!(broken.get_mut(from).unwrap().insert(to.to_owned()));
        let (found, expected) = (broken_rules(&broken), format!("{from} -> {to}: {rule}"));
        assert!(found.iter().any(|line| line.starts_with(&expected)), "{expected} is not among {found:?}");
    }
}

#[test]
fn every_domain_is_in_the_list_of_built_in_domains() {
    let graph = dependencies();
    let contracts = BTreeSet::from_iter(graph.keys().filter(|folder| is_contract(folder)));
    assert_eq!(BTreeSet::from_iter(graph[BUILT_IN].iter().filter(|folder| is_contract(folder))), contracts);
    let list = fs::read_to_string(root().join(BUILT_IN).join("src/lib.rs")).unwrap();
    assert_eq!(list.matches("_contract::DESCRIPTOR").count(), contracts.len());
}

/// Source texts by the path of their module, such as `http::input`.
type Sources = BTreeMap<Vec<String>, String>;

fn read_sources(folder: &Path, module: &[String], sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = [module, &[name.to_owned()]].concat();
        if path.is_dir() {
            read_sources(&path, &inner, sources);
        } else if name != "main" {
            let module = if matches!(name, "mod" | "lib") { module.to_vec() } else { inner };
            sources.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
}

#[test]
fn no_library_has_tests_that_its_manifest_switches_off() {
    let metadata = metadata();
    let targets =
        metadata["packages"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    let libraries =
        Vec::from_iter(targets.filter(|target| target["src_path"].as_str().unwrap().ends_with("/lib.rs")));
    assert!(libraries.iter().any(|library| library["test"] == false));
    for library in libraries {
        let mut sources = Sources::new();
        read_sources(Path::new(library["src_path"].as_str().unwrap()).parent().unwrap(), &[], &mut sources);
        for (setting, signs) in [
            ("test", ["#[test]", "#[tokio::test", "#[cfg(test)]"]),
            ("doctest", ["/// ```", "//! ```", "#[doc = include_str!"]),
        ] {
            let is_sign = |line: &str| signs.iter().any(|sign| line.trim_start().starts_with(sign));
            let has_tests = sources.values().flat_map(|source| source.lines()).any(is_sign);
            assert!(
                library[setting] == true || !has_tests,
                "remove `{setting} = false` from {}",
                library["name"]
            );
        }
    }
}

fn gateway_sources() -> Sources {
    let mut sources = Sources::new();
    read_sources(&root().join("services/gateway/src"), &[], &mut sources);
    sources
}

/// Adds each path of the tree at the start of `text`, such as `a::{b, c::d}`, and returns the rest of the text.
fn read_paths<'a>(text: &'a str, mut path: Vec<String>, paths: &mut Vec<Vec<String>>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        while !rest.trim_start().starts_with('}') {
            rest = read_paths(rest, path.clone(), paths);
            rest = &rest[rest.find([',', '}']).unwrap()..];
            rest = rest.strip_prefix(',').unwrap_or(rest);
        }
        return &rest.trim_start()[1..];
    }
    let (name, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "crate" => path.clear(),
        "super" => path.truncate(path.len().saturating_sub(1)),
        "self" => {}
        _ => path.push(name.to_owned()),
    }
    if let Some(rest) = rest.strip_prefix("::") {
        return read_paths(rest, path, paths);
    }
    paths.push(path);
    rest
}

/// Returns the paths within its own crate that a module names, outside its comments and its unit tests.
fn paths_named(module: &[String], source: &str) -> Vec<Vec<String>> {
    let lines = source.lines().take_while(|line| *line != "#[cfg(test)]");
    let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    let (mut paths, mut rest) = (Vec::new(), code.as_str());
    while let Some(start) = ["crate::", "super::"].into_iter().filter_map(|root| rest.find(root)).min() {
        rest = read_paths(&rest[start..], module.to_vec(), &mut paths);
    }
    paths
}

/// Returns the children of the module `parent` that import themselves by way of another. One that imports an
/// item of the parent counts too, because the parent imports them all.
fn modules_in_circles(sources: &Sources, parent: &[String]) -> Vec<String> {
    let child = |path: &[String]| path.strip_prefix(parent)?.first().cloned();
    let mut graph =
        Graph::from_iter(sources.keys().filter_map(|module| Some((child(module)?, BTreeSet::new()))));
    let children = BTreeSet::from_iter(graph.keys().cloned());
    for (module, source) in sources {
        let Some(from) = child(module) else { continue };
        for to in paths_named(module, source).iter().filter_map(|path| child(path)).filter(|to| *to != from) {
            let to = if children.contains(&to) { to } else { from.clone() };
            graph.get_mut(&from).unwrap().insert(to);
        }
    }
    children.into_iter().filter(|module| reachable(&graph, module).contains(module.as_str())).collect()
}

#[test]
fn the_gateway_has_no_import_circles() {
    let sources = gateway_sources();
    assert_eq!(modules_in_circles(&sources, &[]), [""; 0]);
    assert_eq!(modules_in_circles(&sources, &["http".to_owned()]), [""; 0]);
}

#[test]
fn an_import_circle_is_found_however_the_import_is_written() {
    let path = |module: &str| Vec::from_iter(module.split_terminator("::").map(str::to_owned));
    for (module, import, parent, expected) in [
        (
            "http::store",
            "use crate::{http::{app::App, problem::{self, Code as C}}, tokens::issue};",
            "",
            "tokens",
        ),
        ("http::store", "fn f() { super::super::tokens::routes(); }", "", "tokens"),
        ("conversations", "use crate::streams;", "", "streams"),
        ("fleet", "use crate::Gateway;", "", "fleet"),
        ("http::problem", "use super::guard::guard;", "http", "guard"),
    ] {
        let mut sources = gateway_sources();
        sources.get_mut(&path(module)).unwrap().insert_str(0, &format!("{import}\n"));
        let found = modules_in_circles(&sources, &path(parent));
        assert!(found.iter().any(|module| module == expected), "{import}: {found:?}");
    }
}
