use everturn_fakes::{Format, Reply};
use reqwest::Method;
use serde_json::json;

use crate::support::{
    api::{answer, encode},
    installation::Stack,
    until,
};

#[tokio::test]
async fn each_provider_streams_a_reply_with_its_usage_and_sees_the_history() {
    let Stack { api, site, .. } = &Stack::start().await;
    for (model, format) in
        [("openai/a", Format::OpenAi), ("anthropic/b", Format::Anthropic), ("gemini/c", Format::Gemini)]
    {
        api.call(Method::PUT, "agents/default", json!({"model": model, "instructions": "Be brief."})).await;
        site.model.script(Reply::stream().delta("日").delta("本").usage(11, 2).finish());
        let turn = api.ask("c", json!({"text": model})).await;
        assert_eq!(
            (&turn["status"], &turn["text"], &turn["model"]),
            (&json!("succeeded"), &json!("日本"), &json!(model))
        );
        assert_eq!(turn["usage"], json!({"input_tokens": 11, "output_tokens": 2}));
        let request = site.model.requests().pop().unwrap();
        assert_eq!((request.format, request.system.as_deref()), (format, Some("Be brief.")));
    }
    let texts: Vec<_> =
        site.model.requests().pop().unwrap().messages.into_iter().map(|(_, text)| text).collect();
    assert_eq!(texts, ["openai/a", "日本", "anthropic/b", "日本", "gemini/c"]);
}

#[tokio::test]
async fn a_key_gives_one_turn_on_any_gateway_and_another_body_is_a_conflict() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (_other_gateway, other) = site.gateway().await;
    let send = |api: &crate::support::api::Api, body: &'static str| {
        answer(
            api.request(Method::POST, "conversations/c/messages?wait=true")
                .header("Idempotency-Key", "clé 1".as_bytes())
                .body(body),
        )
    };
    let racing = (0..10).map(|n| {
        send([api, &other][n % 2], [r#"{"text":"hi"}"#, r#"{ "policy": "queue", "text": "hi" }"#][n / 5])
    });
    let answers = futures::future::join_all(racing).await;
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(
        (answers[0].0, &answers[0].1["text"], site.model.requests().len()),
        (200, &json!("echo: hi"), 1)
    );
    let (status, problem) = send(&other, r#"{"text":"other"}"#).await;
    assert_eq!((status, &problem["code"]), (409, &json!("idempotency_conflict")));
    assert_eq!(api.each("conversations/c/turns", "id").await.len(), 1);
}

#[tokio::test]
async fn any_printable_id_is_its_own_conversation_and_is_listed_by_activity() {
    let Stack { api, .. } = &Stack::start().await;
    let ids = ["a", "a.b", "a/b", "a%2Fb", "*", ">", "a b", "日本語", "...", "?#&", &"é".repeat(128)];
    for id in ids {
        assert_eq!(api.ask(&encode(id), json!({"text": id})).await["text"], format!("echo: {id}"));
    }
    api.ask("a", json!({"text": "again"})).await;
    let (mut listed, mut query) = (Vec::new(), "limit=4".to_owned());
    loop {
        let page = api.get(&format!("conversations?{query}")).await;
        listed.extend(
            page["items"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().to_owned()),
        );
        let Some(next) = page["next"].as_str() else { break };
        query = format!("limit=4&cursor={next}");
    }
    assert_eq!(listed, ["a"].into_iter().chain(ids[1..].iter().rev().copied()).collect::<Vec<_>>());
    assert_eq!(api.each("streams/conversations/a%2Fb", "payload").await[1]["text"], "a/b");
}

#[tokio::test]
async fn a_plain_turn_is_three_journal_writes_and_no_other_synced_write() {
    let Stack { api, site, .. } = &Stack::start().await;
    let written = async || {
        let logs = site.logs(0).await;
        let sum = |prefix: &str| {
            logs.iter()
                .filter(|(name, _)| name.starts_with(prefix))
                .map(|(_, log)| log["state"]["last_seq"].as_u64().unwrap())
                .sum::<u64>()
        };
        let fleet = due_keys(site).await;
        (sum("journal"), sum("catalogue") + site.blobs().await as u64, fleet, sum("blobs"))
    };
    let (began, before) = (tokio::time::Instant::now(), written().await);
    for number in 0..30 {
        api.ask(&format!("c{}", number % 6), json!({"text": "hi"})).await;
    }
    let (journal, others, due, ledger) = written().await;
    assert_eq!((journal, others, due), (before.0 + 90, before.1, before.2));
    // The ledger is written once a second, however many turns there are.
    assert!(ledger - before.3 <= began.elapsed().as_secs() + 1, "{ledger}");
}

/// Returns the broker's `due` keys. Any `due` entry that was ever written leaves its key or a deletion marker.
async fn due_keys(site: &crate::support::installation::Installation) -> serde_json::Value {
    use crate::support::brokers::{eventually, request};
    let (url, filter) = (site.brokers.urls(), r#"{"subjects_filter":"$KV.everturn_fleet.due.>"}"#);
    let info = eventually(|| request(&url, "$JS.API.STREAM.INFO.KV_everturn_fleet", filter)).await;
    info.unwrap()["state"]["subjects"].take()
}

#[tokio::test]
async fn a_removed_conversation_is_unlisted_purged_and_can_begin_again() {
    let Stack { api, site, .. } = &Stack::start().await;
    let old = api.ask("c", json!({"text": "x".repeat(600_000)})).await;
    assert_eq!(api.get("conversations/c").await["id"], "c");
    assert_eq!(api.call(Method::DELETE, "conversations/c", json!(null)).await.0, 204);
    for gone in
        ["conversations/c".to_owned(), format!("conversations/c/turns/{}", old["id"].as_str().unwrap())]
    {
        assert_eq!(api.call(Method::GET, &gone, json!(null)).await.0, 404);
    }
    assert!(
        api.each("conversations", "id").await.is_empty()
            && api.each("conversations/c/turns", "id").await.is_empty()
    );
    until("the purge", async || {
        let logs = site.logs(0).await;
        let content = logs.iter().filter(|(name, _)| ["jou", "liv"].contains(&&name[..3]));
        let messages = content.map(|(_, log)| log["state"]["messages"].as_u64().unwrap()).sum::<u64>();
        // The tombstone stays, and so do the removal's entries in the audit trail and in the record of erasures.
        (messages == 3 && site.blobs().await == 0).then_some(())
    })
    .await;
    assert_ne!(api.ask("c", json!({"text": "anew"})).await["id"], old["id"]);
    assert_eq!(site.model.requests().pop().unwrap().messages.len(), 1);
}

#[tokio::test]
async fn every_commit_of_a_turn_continues_its_callers_trace() {
    let Stack { api, site, .. } = &Stack::start().await;
    let gate = everturn_fakes::Gate::new();
    site.model.script(Reply::stream().wait(&gate).delta("first").finish());
    let traces = ["1".repeat(32), "2".repeat(32)];
    for trace in &traces {
        let request = api
            .request(Method::POST, "conversations/c/messages")
            .header("traceparent", format!("00-{trace}-{}-01", "a".repeat(16)));
        assert_eq!(answer(request.json(&json!({"text": "hi"}))).await.0, 202);
        site.model.wait_for_requests(1).await;
    }
    gate.open();
    let events = until("both turns", async || {
        Some(api.each("streams/conversations/c", "traceparent").await).filter(|it| it.len() == 9)
    })
    .await;
    let digits: String = events.iter().map(|traceparent| &traceparent.as_str().unwrap()[3..4]).collect();
    assert_eq!(digits, "111121222");
}
