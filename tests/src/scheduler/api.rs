use everturn_fakes::FakeModel;
use everturn_scheduler_contract::limits;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{api::answer, brokers::Brokers, installation::Installation};

/// Returns a daily schedule with these fields changed. A field that is null counts as left out.
fn daily(changes: Value) -> Value {
    let mut schedule = json!({"cron": "0 9 * * *", "conversation": "c", "text": "hello"});
    schedule.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    schedule
}

#[tokio::test]
async fn schedules_are_declared_refused_triggered_and_deleted_with_no_scheduler_running() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let (_gateway, api) = site.gateway().await;
    let script = |script| json!({"script": script, "conversation": null, "text": null});
    for (changes, status, field) in [
        (json!({"cron": "61 * * * *"}), 400, "cron"),
        (json!({"cron": "0 0 30 2 *"}), 400, "cron"),
        (json!({"cron": null}), 400, "cron"),
        (json!({"every_seconds": 5}), 400, "cron"),
        (json!({"timezone": "Mars/Olympus"}), 400, "timezone"),
        (json!({"cron": null, "every_seconds": 0}), 400, "every_seconds"),
        (json!({"cron": null, "at": "2030-01-01T09:00:00"}), 400, "at"),
        (json!({"text": " "}), 400, "text"),
        (json!({"text": "x".repeat(limits::SCHEDULE_BYTES + 1)}), 400, "text"),
        (json!({"conversation": null}), 400, "conversation"),
        (json!({"script": {"source": "return 1"}}), 400, "conversation"),
        (script(json!({})), 400, "script.tool"),
        (json!({"evry": 1}), 400, "evry"),
        (json!({"agent": "nobody"}), 404, "agent"),
        (json!({"channel": "slack"}), 404, "conversation"),
        (script(json!({"tool": "nothing"})), 404, "script.tool"),
    ] {
        let (given, problem) = api.call(Method::PUT, "schedules/s", daily(changes)).await;
        assert_eq!((given, &problem["field"]), (status, &json!(field)), "{problem}");
    }
    assert_eq!(api.call(Method::PUT, "schedules/@s", daily(json!({}))).await.1["field"], "name");
    assert_eq!(api.each("schedules", "name").await, [""; 0]);

    let first = api.put("schedules/s", daily(json!({"cron": null, "every_seconds": 3600}))).await;
    assert_eq!(api.put("schedules/s", api.get("schedules/s").await).await, first);
    let changes = json!({"cron": null, "every_seconds": 3600, "text": "other"});
    let second = api.put("schedules/s", daily(changes)).await;
    assert_eq!((&second["revision"], &second["next_at"]), (&json!(2), &first["next_at"]));

    let trigger = async |key: usize| {
        answer(api.request(Method::POST, "schedules/s/trigger").header("Idempotency-Key", key)).await
    };
    let mut ids = Vec::new();
    for key in 0..limits::WAITING_TRIGGERS {
        ids.insert(0, trigger(key).await.1["id"].clone());
    }
    assert_eq!(trigger(usize::MAX).await.1["code"], "schedule_cannot_fire");
    let (status, repeated) = trigger(0).await;
    assert_eq!((status, &repeated["id"], &repeated["status"]), (202, &json!("3"), &json!("pending")));
    let (mut listed, mut query) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = query {
        let page = api.get(&format!("schedules/s/history?limit=70{cursor}")).await;
        listed.extend(page["items"].as_array().unwrap().iter().map(|firing| firing["id"].clone()));
        query = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert_eq!(listed, ids);

    assert_eq!(answer(api.request(Method::DELETE, "schedules/s")).await.0, 204);
    assert_eq!(trigger(0).await.1["code"], "schedule_not_found");
    assert_eq!(api.each("schedules", "name").await, [""; 0]);
}
