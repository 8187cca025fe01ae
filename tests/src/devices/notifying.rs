use everturn_fakes::{FakeTool, Reply, ToolReply, expo::Fault, webhook};
use reqwest::Method;
use serde_json::{Value, json};

use super::{ACCESS_TOKEN, Site, output, verified};
use crate::support::{api::answer, until};

#[tokio::test]
async fn an_approval_an_uncertain_call_and_a_message_reach_a_phone_and_a_webhook_and_go_with_their_conversation()
 {
    let (site, tool) = (Site::open().await, FakeTool::start().await);
    let [mut devices, _agent, _tools, _projects] =
        site.start(["devices", "agent", "tools", "projects"]).await;
    let (api, token) = (&site.api, site.expo.install("app", "phone"));
    output(&mut site.command(&["devices", "enrol", "phone"]), &format!("\u{feff}{token}\r\n")).await;
    site.subscribe(json!({})).await;
    api.put("tools/pay", json!({"kind": "http", "url": tool.url("/"), "approval": true})).await;
    api.put("agents/default", json!({"tools": ["pay", "notify"]})).await;
    tool.script([ToolReply::status(500, "")]);
    site.installation.model.script(Reply::call("pay", json!({})));
    site.installation.model.script(Reply::call("notify", json!({"title": "Look", "body": "The words"})));
    api.send("c", "Pay").await;

    // An app goes from the push to the approval.
    let id = site.pushed(1).await[0]["data"]["notification"].clone();
    let path = format!("notifications/{}", id.as_str().unwrap());
    let approval = format!("approvals/{}", api.get(&path).await["approval"].as_str().unwrap());
    assert_eq!(api.get(&approval).await["expires_at"], api.get(&path).await["expires_at"]);
    assert_eq!(api.call(Method::POST, &approval, json!({"verdict": "approve"})).await.0, 200);

    let sorted = |mut titles: Vec<Value>| {
        titles.sort_by_key(Value::to_string);
        assert_eq!(titles, ["Approve pay?", "Did pay happen?", "Look"]);
    };
    sorted(site.pushed(3).await.iter().map(|message| message["title"].clone()).collect());
    sorted(
        site.receiver
            .received(3)
            .await
            .iter()
            .map(|it| verified(it)["data"]["payload"]["title"].clone())
            .collect(),
    );
    until("the withdrawal", async || (api.get(&path).await["withdrawn"] == true).then_some(())).await;
    let accepted = async || site.everturn(&["notifications"]).await.matches("phone: accepted").count();
    until("the tickets", async || (accepted().await == 3).then_some(())).await;

    // Next, `kill -9` cuts off a push.
    site.expo.script([Fault::ActThenHang]);
    site.installation.model.script(Reply::call("notify", json!({"title": "Cut"})));
    api.send("d", "Tell").await;
    site.pushed(4).await;
    devices.kill().await;
    let _successor = site.spawn("devices");
    let is_uncertain = async || site.everturn(&["notifications"]).await.contains("phone: worker_lost");
    until("the doubt", async || is_uncertain().await.then_some(())).await;
    assert_eq!(site.expo.messages().len(), 4);

    let seen =
        [devices.output(), site.gateway.output(), api.get("streams/devices/enrolled").await.to_string()];
    assert!(seen.iter().all(|text| !text.contains(&token) && !text.contains(ACCESS_TOKEN)));
    site.everturn(&["erase", "--conversation", "c"]).await;
    assert_eq!(api.each("notifications", "title").await, ["Cut"]);
    assert_eq!(api.get(&format!("streams/{path}")).await["items"], json!([]));
}

#[tokio::test]
async fn the_manuals_file_applies_and_bad_declarations_are_refused_without_quoting_a_credential() {
    let site = Site::open().await;
    let manual = include_str!("../../../docs/guides/notifications.md");
    let blocks = manual.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, String::from_iter(blocks)).unwrap();
    let mut apply = site.command(&["apply", file.path().to_str().unwrap()]);
    apply.env("PHONE_TOKEN", "ExpoPushToken[a]").env("WEBHOOK_SECRET", webhook::secret(1));
    assert!(output(&mut apply, "").await.contains("device phone: created"));
    let revisions = site.api.each("webhooks", "revision").await;
    output(&mut apply, "").await;
    assert_eq!((revisions.len(), site.api.each("webhooks", "revision").await), (2, revisions));
    assert!(!site.api.get("webhooks").await.to_string().contains("whsec"));

    let hook = |field: &str, value: Value| {
        let mut body = json!({"url": "http://receiver.test/", "secret": webhook::secret(1)});
        body[field] = value;
        ("webhooks/w", body)
    };
    for (field, (path, body)) in [
        ("token", ("devices/d", json!({"token": "hush-1234"}))),
        ("token", ("devices/d", json!({"token": 1234}))),
        ("kinds", ("devices/d", json!({"token": "ExpoPushToken[1234]", "kinds": []}))),
        ("secret", hook("secret", json!("whsec_1234"))),
        ("previous_secret", hook("previous_secret", json!(1234))),
        ("url", hook("url", json!("ftp://a"))),
        ("stream", hook("stream", json!("app"))),
        ("stream", hook("stream", json!("app/*/a"))),
        ("types", hook("types", json!([]))),
        ("types[1]", hook("types", json!(["a", "*a"]))),
    ] {
        let (status, problem) = site.api.call(Method::PUT, path, body).await;
        assert_eq!((status, &problem["field"]), (400, &json!(field)), "{problem}");
        assert!(!problem.to_string().contains("1234"), "{problem}");
    }

    site.api.put("devices/a", json!({"token": "ExpoPushToken[b]"})).await;
    assert_eq!(site.api.get("devices?limit=1").await["next"], "a");
    assert_eq!(site.api.each("devices?cursor=a", "name").await, ["phone"]);
    site.everturn(&["devices", "delete", "phone"]).await;
    assert_eq!(site.everturn(&["devices", "list", "--json"]).await.lines().count(), 1);
    for (path, code) in
        [("devices/phone", "device"), ("webhooks/w", "webhook"), ("notifications/n", "notification")]
    {
        assert_eq!(answer(site.api.request(Method::GET, path)).await.1["code"], format!("{code}_not_found"));
    }
}
