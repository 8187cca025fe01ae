//! Searching folders.

use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Searchable, finds, indexed, put_file, search};
use crate::support::api::{answer, encode};

const HANDBOOK: &str = "folders/handbook";

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_is_searched_as_its_files_change_and_an_agent_cites_them() {
    let site = Searchable::start().await;
    let api = site.api();
    put_file(
        api,
        HANDBOOK,
        "hr/leave.md",
        "# Leave\n\n## Parents\n\nParents are granted sixteen weeks of leave.",
    )
    .await;
    put_file(api, HANDBOOK, "travel.txt", "Book trains early. A parent company pays for flights.").await;
    put_file(api, HANDBOOK, "hr/.env", "PARENTS=granted leave").await;
    put_file(api, "folders/salaries", "pay.txt", "Parents on leave are granted a secret bonus.").await;
    let (status, problem) = answer(api.request(Method::GET, "search?folder=handbook&query=leave")).await;
    assert_eq!((status, &problem["code"]), (503, &json!("search_unavailable")));

    let _service = site.service().await;
    let asking = |query: &str| format!("search?folder=handbook&query={}", encode(query));
    let found =
        finds(api, &asking("What leave is a parent granted?"), "path", &["hr/leave.md", "travel.txt"]).await;
    assert!(found[0]["excerpt"].as_str().unwrap().contains("sixteen weeks"), "{found:?}");
    assert!(found[0]["score"].as_f64() > found[1]["score"].as_f64(), "{found:?}");
    finds(api, &(asking("parent granted") + "&limit=1"), "path", &["hr/leave.md"]).await;
    finds(api, &asking("\"train\" AND (* OR -x:[1 TO"), "path", &["travel.txt"]).await;

    put_file(api, HANDBOOK, "tokyo.txt", "東京の事務所は九時に開きます。").await;
    put_file(api, HANDBOOK, "travel.txt", "Take the ferry.").await;
    assert_eq!(indexed(api, HANDBOOK).await["files"], 3);
    for (query, paths) in
        [("事務所", &["tokyo.txt"][..]), ("ferries", &["travel.txt"]), ("trains", &[]), ("?!", &[])]
    {
        let found = search(api, &asking(query)).await;
        assert!(found.iter().map(|item| &item["path"]).eq(paths), "{query}: {found:?}");
    }
    api.call(Method::DELETE, "folders/handbook/files/tokyo.txt", Value::Null).await;
    finds(api, &asking("事務所"), "path", &[]).await;

    api.put("agents/default", json!({"knowledge": ["handbook"]})).await;
    site.stack.site.model.respond_with(|request| match request.last_results()[..] {
        [] => Reply::call("search", json!({"query": "leave granted to parents"})),
        [result, ..] => Reply::text(result),
    });
    let turn = api.ask("c", json!({"text": "How long is parental leave?"})).await;
    let result: Value = serde_json::from_str(turn["text"].as_str().unwrap()).unwrap();
    let [cited] = &result["results"].as_array().unwrap()[..] else { panic!("{result}") };
    assert_eq!(cited["path"], "handbook/hr/leave.md");
    assert!(cited["passage"].as_str().unwrap().contains("sixteen weeks"), "{cited}");

    api.put("agents/default", json!({"knowledge": ["handbok"]})).await;
    let turn = api.ask("misspelt", json!({"text": "How long is parental leave?"})).await;
    assert!(turn["text"].as_str().unwrap().contains("no folder named handbok"), "{turn}");

    let long = format!("search?query={}", "a".repeat(2049));
    for (path, status, field) in [
        ("search?folder=nothing&query=a", 404, None),
        ("search?folder=&query=a", 400, Some("folder")),
        ("search?folder=handbook&query=a&user=ann", 400, Some("folder")),
        ("search?query=%20", 400, Some("query")),
        (&long, 400, Some("query")),
        ("search?query=a&limit=101", 400, Some("limit")),
        ("search?query=a&since=yesterday", 400, Some("since")),
        ("search?query=a&memory=true", 400, Some("memory")),
    ] {
        let (given, problem) = answer(api.request(Method::GET, path)).await;
        assert_eq!((given, problem["field"].as_str()), (status, field), "{path}: {problem}");
    }
}
