//! Tests the rules of the worker protocol that no SDK shows by itself.

use reqwest::Method;
use serde_json::{Value, json};

use super::Shop;

#[tokio::test]
async fn a_worker_replaces_only_what_a_worker_declared_and_all_or_nothing() {
    let Shop { api, .. } = &Shop::open(&[]).await;
    api.put("agents/clerk", json!({})).await;
    let budgeted = api.put("agents/coded", json!({"worker": true, "turn_token_budget": 9})).await;
    let declare = async |body: Value| api.call(Method::POST, "work/declare", body).await.1;

    let taken = json!({"protocol": 1, "tools": [{"name": "pay"}], "agents": [{"name": "clerk"}]});
    assert_eq!(declare(taken).await["code"], "name_taken");
    assert_eq!(api.refused(Method::PUT, "agents/coded", json!({})).await, "name_taken");
    declare(json!({"protocol": 1, "tools": [{"name": "own"}]})).await;
    assert_eq!(api.refused(Method::PUT, "tools/own", json!({"kind": "fetch"})).await, "name_taken");
    let misnamed = json!({"protocol": 1, "tools": [{"name": "pay"}, {"name": "a b"}]});
    assert_eq!(declare(misnamed).await["field"], "tools.a b.name");
    assert_eq!(declare(json!({"protocol": 2, "novelty": true})).await["code"], "worker_incompatible");
    assert_eq!(api.call(Method::GET, "tools/pay", json!({})).await.0, 404);

    assert_eq!(declare(json!({"protocol": 1, "agents": [{"name": "coded"}]})).await, json!({}));
    let kept = api.get("agents/coded").await;
    assert_eq!((&kept["revision"], &kept["turn_token_budget"]), (&budgeted["revision"], &json!(9)));
}

#[tokio::test]
async fn signals_wait_in_order_and_a_bad_step_or_an_odd_result_loses_nothing_beside_it() {
    let shop = Shop::open(&[]).await;
    let Shop { api, worker, .. } = &shop;
    let signal = |data: u32| json!({"name": "paid", "data": data});
    assert_eq!(
        api.refused(Method::POST, "conversations/c/signals", signal(0)).await,
        "conversation_not_found"
    );
    let turn = shop.send("c", "Go").await;
    for (key, data) in [("a", 1), ("a", 1), ("b", 2)] {
        let sending = api.request(Method::POST, "conversations/c/signals").header("Idempotency-Key", key);
        assert!(sending.json(&signal(data)).send().await.unwrap().status().is_success());
    }
    let lease = worker.take().await;
    let working = async {
        let wait = |key: &str| json!({"key": key, "kind": "signal", "name": "paid", "seconds": 0});
        for (key, expected) in [("1", json!(1)), ("2", json!(2)), ("1", json!(1)), ("3", Value::Null)] {
            assert_eq!(worker.begin(&lease, wait(key)).await["result"], expected, "{key}");
        }
        assert_eq!(worker.begin(&lease, wait("3")).await["error"]["code"], "timeout");

        let step = |key: &str| json!({"key": key, "kind": "step", "name": key});
        let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
        let results = [("deep", deep), ("number", json!("17")), ("long", json!("é".repeat(20_000)))];
        for (key, result) in results {
            let invalid = json!({"key": "bad", "kind": "step", "name": "bad", "arguments": [1]});
            let batch = json!({"begin": [step(key), invalid], "finish": [{"key": key, "result": result}]});
            let answers = worker.post(&lease, "steps", batch).await.1;
            assert_eq!(answers["steps"][1]["error"]["code"], "invalid_step", "{answers}");
            assert_eq!(worker.begin(&lease, step(key)).await["result"], result, "{key}");
        }

        worker.begin(&lease, step("huge")).await;
        worker.finish(&lease, json!({"key": "huge", "result": "x".repeat(2 << 20)})).await;
        let huge = worker.begin(&lease, step("huge")).await;
        assert_eq!((&huge["uncertain"], &huge["error"]["code"]), (&json!(true), &json!("result_not_stored")));
        // Code may use the same function for something else, but a model may be repeating itself.
        let again = |kind: &str, arguments: Value| json!({"key": format!("{kind}{arguments}"), "kind": kind, "name": "huge", "arguments": arguments});
        for (kind, arguments, status) in
            [("step", json!({}), "wait"), ("tool", json!({"n": 1}), "wait"), ("step", json!({"n": 1}), "run")]
        {
            assert_eq!(worker.begin(&lease, again(kind, arguments)).await["status"], status, "{kind}");
        }
        worker.end(&lease, json!({"text": "Done."})).await;
    };
    worker.claiming_during(working).await;
    api.reaches(&turn, "succeeded").await;
    let statuses = api.each("conversations/c/calls", "status").await;
    assert_eq!(json!(statuses[3..]), json!(["uncertain", "cancelled", "cancelled", "uncertain"]));
}

#[tokio::test]
async fn usage_is_priced_and_a_budget_stops_a_model_that_has_no_price() {
    let shop = Shop::open(&[]).await;
    let Shop { api, worker, .. } = &shop;
    let prices = json!({"m": {"input": 2.0, "output": 10.0}});
    api.put("providers/own", json!({"api": "openai", "base_url": "http://127.0.0.1:9/v1", "prices": prices}))
        .await;
    api.put("tenants/acme", json!({"monthly_budget_usd": 100})).await;
    api.ask("warm", json!({"text": "The agent domain, which knows the prices, is running."})).await;
    let message = json!({"text": "Go", "agent": "coded", "principal": {"user": "ann", "tenant": "acme"}});
    let sent = api.done(Method::POST, "conversations/c/messages", message).await;
    let lease = worker.take().await;
    let working = async {
        for model in ["own/m", "mystery"] {
            assert_eq!(worker.begin(&lease, json!({"key": model, "kind": "model"})).await["status"], "run");
            let usage = json!({"input_tokens": 1_000_000, "output_tokens": 100_000});
            worker.finish(&lease, json!({"key": model, "usage": usage, "model": model})).await;
        }
        let refused = worker.begin(&lease, json!({"key": "third", "kind": "model"})).await;
        worker.end(&lease, json!({"error": refused["error"]})).await;
    };
    worker.claiming_during(working).await;
    let turn =
        api.reaches(&format!("conversations/c/turns/{}", sent["id"].as_str().unwrap()), "failed").await;
    assert_eq!(
        json!([turn["error"]["code"], turn["usage"]["cost_usd"], turn["usage"]["unpriced_tokens"]]),
        json!(["model_not_priced", 3.0, 1_100_000])
    );
}

#[tokio::test]
async fn a_doubt_outlasts_a_resolution_that_the_code_was_not_told_of_and_goes_into_a_fork() {
    let shop = Shop::open(&[]).await;
    let Shop { api, worker, .. } = &shop;
    let charge = |key: &str| json!({"key": key, "kind": "tool", "name": "charge", "arguments": {"key": key}});
    let unknown =
        json!({"key": "1", "error": {"code": "timeout", "message": "No answer."}, "uncertain": true});
    let saved = json!({"text": "Unknown.", "history": {"format": "mine", "items": [1]}});
    let (turn, lease) = (shop.send("c", "Pay").await, worker.take().await);
    let first_turn = async {
        worker.begin(&lease, charge("1")).await;
        worker.finish(&lease, unknown).await;
        worker.end(&lease, saved).await;
    };
    worker.claiming_during(first_turn).await;
    let id = api.reaches(&turn, "succeeded").await["id"].take();
    api.done(Method::POST, "conversations/c/fork", json!({"turn": id, "conversation": "copy"})).await;

    for conversation in ["copy", "c"] {
        shop.send(conversation, "Pay again").await;
        let lease = worker.take().await;
        let call = lease["history"][0]["calls"][0].clone();
        assert_eq!(call["status"], "uncertain");
        let second_turn = async {
            let resolve =
                format!("conversations/{conversation}/calls/{}/resolve", call["id"].as_str().unwrap());
            api.done(Method::POST, &resolve, json!({"happened": true, "result": "receipt"})).await;
            worker.begin(&lease, json!({"key": "ask", "kind": "model"})).await;
            assert_eq!(worker.begin(&lease, charge("2")).await["status"], "wait", "{conversation}");
            worker.end(&lease, json!({"text": "I need approval."})).await;
        };
        worker.claiming_during(second_turn).await;
    }

    shop.send("c", "And now?").await;
    let lease = worker.take().await;
    let call = &lease["history"][0]["calls"][0];
    assert_eq!((&call["status"], &call["result"]), (&json!("succeeded"), &json!("receipt")));
    assert_eq!(worker.claiming_during(worker.begin(&lease, charge("3"))).await["status"], "run");
}

#[tokio::test]
async fn a_retry_gets_the_results_of_what_its_failed_turn_did_and_repeats_none_of_it() {
    let shop = Shop::open(&[]).await;
    let Shop { api, worker, .. } = &shop;
    let step = |key: &str, name: &str| json!({"key": key, "kind": "step", "name": name});
    let error = json!({"code": "timeout", "message": "No answer."});
    let (mut turn, lease) = (shop.send("c", "Pay").await, worker.take().await);
    let failing = async {
        worker.begin(&lease, step("1", "reserve")).await;
        worker.begin(&lease, step("2", "charge")).await;
        let finish =
            json!([{"key": "1", "result": {"seat": 7}}, {"key": "2", "error": error, "uncertain": true}]);
        worker.end(&lease, json!({"finish": finish, "error": error})).await;
    };
    worker.claiming_during(failing).await;
    let charge = api.each("conversations/c/calls", "id").await.remove(1);
    let resolve = format!("conversations/c/calls/{}/resolve", charge.as_str().unwrap());
    api.done(Method::POST, &resolve, json!({"happened": true, "result": "receipt"})).await;

    for is_last in [false, true] {
        api.reaches(&turn, "failed").await;
        let retry = api.done(Method::POST, &format!("{turn}/retry"), json!({})).await;
        turn = format!("conversations/c/turns/{}", retry["id"].as_str().unwrap());
        let lease = worker.take().await;
        let retrying = async {
            assert_eq!(worker.begin(&lease, step("1", "reserve")).await["result"], json!({"seat": 7}));
            assert_eq!(worker.begin(&lease, step("2", "charge")).await["result"], "receipt");
            if is_last {
                assert_eq!(worker.begin(&lease, step("3", "reserve")).await["status"], "run");
            }
            worker.end(&lease, json!({"error": error})).await;
        };
        worker.claiming_during(retrying).await;
    }
}

#[tokio::test]
async fn progress_is_taken_only_from_a_running_function_and_files_only_from_the_turns_own_messages() {
    let shop = Shop::open(&[]).await;
    let Shop { api, worker, .. } = &shop;
    let turn = shop.send("c", "Go").await;
    let lease = worker.take().await;
    let working = async {
        let report = async |key: &str, fraction: f64| {
            worker.post(&lease, "progress", json!({"key": key, "fraction": fraction})).await.1
        };
        worker.begin(&lease, json!({"key": "model", "kind": "model"})).await;
        worker.begin(&lease, json!({"key": "export", "kind": "step", "name": "export"})).await;
        for key in ["model", "unknown"] {
            assert_eq!(report(key, 0.5).await["code"], "call_not_running", "{key}");
        }
        assert_eq!(report("export", 2.0).await["field"], "fraction");
        assert_eq!(report("export", 0.5).await, json!({"recorded": true}));
        assert_eq!(api.get("conversations/c/calls").await["items"][0]["progress"], json!({"fraction": 0.5}));
        worker.finish(&lease, json!({"key": "export"})).await;
        assert_eq!(report("export", 1.0).await["code"], "call_not_running");

        let file = json!({"name": "a.txt", "media_type": "text/plain", "data": "YQ=="});
        let message = json!({"text": "Later", "attachments": [file]});
        let queued = api.done(Method::POST, "conversations/c/messages", message).await;
        let [id, queued] = [&lease, &queued].map(|it| it["id"].as_str().unwrap());
        let path = format!("work/leases/{id}/messages/{queued}/files/0");
        assert_eq!(api.refused(Method::GET, &path, json!({})).await, "file_not_found");
        worker.end(&lease, json!({"text": "Done."})).await;
        assert_eq!(report("export", 1.0).await["code"], "lease_lost");
    };
    worker.claiming_during(working).await;
    assert_eq!(api.get(&turn).await["text"], "Done.");
}
