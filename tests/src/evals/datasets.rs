use reqwest::Method;
use serde_json::{Value, json};

use super::Lab;
use crate::{
    api::desk::text,
    support::{api::answer, until},
};

#[tokio::test]
async fn a_file_as_people_save_it_works_and_a_bad_line_is_refused_with_its_number() {
    let lab = Lab::start(json!({})).await;
    let api = &lab.desk.api;
    let import =
        async |file: Vec<u8>| answer(api.request(Method::POST, "datasets/d/import").body(file)).await;
    let good = r#"{"input": "café", "expect": {"contains": "é"}}"#;
    for (bad, cause) in [
        (r#"{"input": "x""#, "is not JSON"),
        (r#"{"input": "x", "expect": {"contain": "y"}}"#, "expect.contain"),
        (r#"{"input": " "}"#, "input: must not be blank"),
        (r#"{"input": "x", "expect": {"matches": "("}}"#, "regular expression"),
        (good, "the same case as line 1"),
    ] {
        let (status, problem) = import(format!("{good}\n\n{bad}\n").into()).await;
        let detail = text(&problem["detail"]);
        assert!(status == 400 && detail.contains("line 3") && detail.contains(cause), "{problem}");
    }
    assert_eq!(api.refused(Method::GET, "datasets/d", json!({})).await, "dataset_not_found");

    let clean = format!("{good}\n{{\"input\": \"two\"}}");
    let from_windows = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
    let from_powershell = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [clean.into(), from_windows.into(), from_powershell] {
        assert_eq!(import(file).await.1["cases"], 2);
    }
    assert_eq!(api.each("datasets/d/cases", "input").await, ["café", "two"]);

    let changed = api.done(Method::PATCH, "datasets/d/cases/2", json!({"expect": {"equals": "2"}})).await;
    assert_eq!(changed, api.get("datasets/d/cases/2").await);
    api.done(Method::DELETE, "datasets/d/cases/1", json!({})).await;
    assert_eq!(api.each("datasets/d/cases", "expect").await, [json!({"equals": "2"})]);
    api.done(Method::DELETE, "datasets/d", json!({})).await;
    assert_eq!(api.each("datasets", "name").await, [Value::Null; 0]);
    assert_eq!(import(good.into()).await.1["cases"], 1);
}

#[tokio::test]
async fn a_case_outlives_its_conversation_and_goes_when_its_user_is_erased() {
    let lab = Lab::start(json!({})).await;
    let api = &lab.desk.api;
    for user in ["ann", "bob"] {
        // A conversation that is in its second incarnation has its past at other offsets.
        api.ask(user, json!({"text": "earlier"})).await;
        api.done(Method::DELETE, &format!("conversations/{user}"), json!({})).await;
        let file = json!({"name": "a.txt", "media_type": "text/plain", "data": "c2hvZSBzaXpl"});
        let turn = api
            .ask(
                user,
                json!({"text": format!("I am {user}"), "attachments": [file], "principal": {"user": user}}),
            )
            .await;
        lab.post("datasets/d/cases", json!({"conversation": user, "turn": turn["id"]})).await;
        api.done(Method::DELETE, &format!("conversations/{user}"), json!({})).await;
    }
    let (run, results) = lab.evaluate(json!({})).await;
    assert_eq!(run["candidate"]["passed_trials"], 2, "{results:?}");
    assert!(format!("{:?}", lab.desk.site.model.requests().pop()).contains("shoe size"));

    let erasure = lab.post("erasures", json!({"principal": {"user": "ann"}})).await;
    let path = format!("erasures/{}", text(&erasure["id"]));
    until("the erasure", async || (api.get(&path).await["status"] == "done").then_some(())).await;
    assert_eq!(api.each("datasets/d/cases", "input").await, ["I am bob"]);
    assert_eq!(api.get("datasets/d").await["cases"], 1);
    let results = api.get(&format!("evaluations/{}/results", text(&run["id"]))).await.to_string();
    assert!(results.contains("I am bob") && !results.contains("I am ann"), "{results}");
}
