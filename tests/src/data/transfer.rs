//! Tests `everturn stream export` and `import`.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use super::{DOMAINS, Site, Steps, attachment};

#[tokio::test]
async fn an_export_cut_at_any_event_imports_with_no_effect_and_then_takes_a_message() {
    let (site, folder) = (Site::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("chat.jsonl").to_str().unwrap().to_owned();
    let running = site.start(&DOMAINS).await;
    let api = &running.api;
    site.declare(api).await;
    api.ask("chat", json!({"text": "call delegate this", "attachments": attachment("the file's words")}))
        .await;
    api.approve(&api.send("chat", "call ask 1").await).await;
    let export = site.run(&["stream", "export", "conversations/chat"]).await;
    let lines: Vec<_> = export.lines().collect();
    let (model_calls, listed) =
        (site.installation.model.requests().len(), api.each("conversations", "id").await.len());

    for count in 1..=lines.len() {
        // The file is written as an editor on Windows might save it.
        fs::write(&file, format!("\u{feff}{}\r\n\r\n", lines[..count].join("\r\n\r\n"))).unwrap();
        site.run(&["stream", "import", &file, "--as", &format!("conversations/copy-{count}")]).await;
    }
    let whole = format!("copy-{}", lines.len());
    assert!(
        site.run(&["stream", "import", &file, "--as", &format!("conversations/{whole}")])
            .await
            .contains("already")
    );
    assert!(site.run(&["stream", "import", &file]).await.contains("already"));
    let (original, copy) = (api.history("chat").await, api.history(&whole).await);
    assert_eq!(original.len(), copy.len());
    for (original, copy) in
        original.iter().zip(&copy).filter(|(it, _)| it["type"] != "stream/dependent-added")
    {
        assert_eq!(original, copy);
    }

    for count in 1..=lines.len() {
        assert_eq!(
            api.ask(&format!("copy-{count}"), json!({"text": "hello"})).await["text"],
            "echo: hello",
            "{count}"
        );
    }
    let requests = site.installation.model.requests();
    assert_eq!(requests.len(), model_calls + lines.len());
    assert!(site.model_was_told("the file's words"));
    assert_eq!(site.tool.requests().len(), 1);
    assert_eq!(api.each("approvals", "id").await.len(), 1);
    site.run(&["verify"]).await;

    // The copies have started no task, and erasing one removes no task's conversation.
    assert_eq!(api.each("conversations?limit=1000", "id").await.len(), listed + lines.len());
    super::succeeded(api.client(&site, &["erase", "--conversation", &whole]).output().await.unwrap());
    assert_eq!(api.each("conversations?limit=1000", "id").await.len(), listed + lines.len() - 1);
}

#[tokio::test]
async fn a_bad_export_is_refused_by_its_line_and_a_good_one_moves_between_projects() {
    let (site, folder) = (Site::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("notes.jsonl").to_str().unwrap().to_owned();
    let running = site.start(&[]).await;
    let api = &running.api;
    let note = |number: u32| json!({"type": "note", "payload": {"n": number}, "idempotency_key": number.to_string()});
    // The stream is removed once, so that its offsets do not begin at 1.
    api.call(Method::POST, "streams/app/notes", json!({"events": [note(0)]})).await;
    api.call(Method::DELETE, "streams/app/notes", json!({})).await;
    api.call(Method::POST, "streams/app/notes", json!({"events": [note(1), note(2), note(3)]})).await;
    api.put("/v1/projects/other", json!({})).await;
    site.run(&["stream", "export", "app/notes", "--output", &file]).await;
    let good = fs::read_to_string(&file).unwrap();
    let import = ["stream", "import", &file, "--project", "other"];

    let foreign = json!(["third", "conversations", "a"]);
    for (change, complaint) in [
        (json!({"offset": 9}), "offset 9 follows offset 3"),
        (json!({"stream": "app/else"}), "belongs to default:app/else"),
        (json!({"idempotency_key": "1"}), "is used twice"),
        (json!({"time": "2999-01-01T00:00:00Z"}), "has not come yet"),
        (json!({"type": "stream/removed"}), "only the first event"),
        (json!({"author": 7}), "column"),
        (json!({"chain": [{"processor": "p", "stream": foreign, "offset": 1}]}), "in another project"),
        (
            json!({"type": "stream/dependent-added", "author": {"kind": "service", "name": "s"}, "payload": {"stream": foreign}}),
            "in another project",
        ),
    ] {
        let mut lines: Vec<Value> = good.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines[2].as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        fs::write(&file, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        let refusal = site.refusal(&import).await;
        assert!(refusal.contains("line 3: ") && refusal.contains(complaint), "{refusal}");
    }
    let moved = "/v1/projects/other/streams/app/notes";
    assert_eq!(api.each(moved, "offset").await.len(), 0);

    fs::write(&file, &good).unwrap();
    assert!(site.refusal(&["stream", "import", &file, "--project", "absent"]).await.contains("no project"));
    site.run(&import).await;
    assert_eq!(api.get(moved).await, api.get("streams/app/notes").await);
    assert_eq!(api.call(Method::POST, moved, json!({"events": [note(2)]})).await.1["items"][0]["offset"], 4);
    fs::write(&file, good.replace(r#""n":3"#, r#""n":4"#)).unwrap();
    assert!(site.refusal(&import).await.contains("another event at offset 5"));
}
