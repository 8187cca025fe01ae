use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{api::answer, installation::Stack};

fn events(keys: &[&str]) -> Value {
    json!({"events": keys.iter().map(|key| json!({"type": "noted", "payload": {"key": key}, "idempotency_key": key})).collect::<Vec<_>>()})
}

fn offsets(answer: &(u16, Value)) -> Vec<u64> {
    assert_eq!(answer.0, 200, "{}", answer.1);
    answer.1["items"].as_array().unwrap().iter().map(|event| event["offset"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_stream_is_appended_to_read_followed_and_removed() {
    let Stack { api, site, .. } = &Stack::start().await;
    let (_other_gateway, other) = site.gateway().await;
    let path = "streams/app/orders/a%2Fb";
    let append = async |body| api.call(Method::POST, path, body).await;
    assert_eq!(offsets(&append(events(&["a", "b"])).await), [1, 2]);
    let mut following = other.events(path, "1").await;
    assert_eq!(offsets(&append(events(&["c", "a"])).await), [3, 1]);

    let (status, problem) =
        append(json!({"events": [{"type": "noted", "payload": 1}], "expect_offset": 2})).await;
    assert_eq!((status, &problem["code"], &problem["offset"]), (409, &json!("offset_conflict"), &json!(3)));
    let (status, problem) =
        append(json!({"events": [{"type": "noted", "payload": 1, "idempotency_key": "b"}]})).await;
    assert_eq!(
        (status, &problem["field"], &problem["offset"]),
        (409, &json!("events[0].idempotency_key"), &json!(2))
    );

    let page = other.get(&format!("{path}?after=1&limit=1")).await;
    assert_eq!((&page["items"][0]["payload"], &page["next"]), (&json!({"key": "b"}), &json!("2")));
    assert_eq!(other.get(&format!("{path}?after=2")).await["next"], Value::Null);
    assert_eq!(
        other.each("streams/app%2Forders%2Fa%252Fb", "offset").await.len(),
        3,
        "encoded whole, as generated clients do"
    );
    assert!(other.each("streams/app/orders/a/b", "offset").await.is_empty());
    assert_eq!(other.each("streams", "path").await, ["app/orders/a%2Fb"]);

    assert_eq!(other.call(Method::DELETE, path, json!(null)).await.0, 204);
    assert!(api.each(path, "offset").await.is_empty());
    let mut anew = events(&["a"]);
    anew["expect_offset"] = 0.into();
    assert_eq!(offsets(&append(anew.clone()).await), [5]);
    assert_eq!(offsets(&append(anew).await), [5]);
    for (id, name) in [("2", "noted"), ("3", "noted"), ("4", "stream/removed"), ("5", "noted")] {
        let (event, data) = following.next().await.unwrap();
        assert_eq!((event.id.as_str(), &data["type"]), (id, &json!(name)));
    }
}

#[tokio::test]
async fn a_payload_comes_back_as_it_was_written() {
    let Stack { api, .. } = &Stack::start().await;
    let payload = "{\"z\": 123456789012345678901234567890,\r\n \"a\": [1.10, \"\\u0000\\n\"]}";
    let body = format!(
        "\u{feff}{{\"events\": [{{\"type\": \"a, b\", \"payload\": {payload}}}, {{\"type\": \"t\", \"payload\": null}}]}}\r\n"
    );
    assert_eq!(offsets(&answer(api.request(Method::POST, "streams/app/s").body(body)).await), [1, 2]);
    let read = api.request(Method::GET, "streams/app/s").send().await.unwrap().text().await.unwrap();
    assert!(read.contains(payload), "{read}");
    assert_eq!(api.events("streams/app/s", "").await.next().await.unwrap().1["payload"]["a"][1], "\0\n");

    let large = json!({"events": vec![json!({"type": "t", "payload": "x".repeat(2000)}); 1000]});
    assert_eq!(
        offsets(&api.call(Method::POST, "streams/app/large", large).await),
        (1..=1000).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_public_event_appended_raw_is_answered() {
    let Stack { api, .. } = &Stack::start().await;
    let message = json!({"events": [{"type": "conversation/message-received", "payload": {"text": "raw"}}]});
    assert_eq!(offsets(&api.call(Method::POST, "streams/conversations/c", message).await), [2]);
    assert_eq!(api.watch("conversations/c/turns/2").await.done().await["text"], "echo: raw");
}
