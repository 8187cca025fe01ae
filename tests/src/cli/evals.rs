//! `everturn eval` and its neighbours, with the demo model.

use serde_json::Value;
use tokio::process::Command;

use super::User;

#[tokio::test]
async fn eval_fails_a_worse_draft_for_ci_and_a_good_one_is_promoted() {
    let (user, tool) = (User::new().await, everturn_fakes::FakeTool::start().await);
    let _dev = user.dev(&[], Vec::new()).await;
    let write = |name: &str, text: &str| std::fs::write(user.home.path().join(name), text).unwrap();
    write(
        "live.toml",
        &format!("[tools.pay]\nkind = 'http'\nurl = '{}'\n[agents.shop]\ntools = ['pay']", tool.url("/")),
    );
    user.out(&["apply", "live.toml"]).await;
    let turn: Value =
        serde_json::from_str(&user.out(&["chat", "--agent", "shop", "--json", "call pay {}"]).await).unwrap();
    user.out(&[
        "datasets",
        "add",
        "d",
        "--conversation",
        "chat",
        "--turn",
        turn["id"].as_str().unwrap(),
        "--calls",
        "pay",
    ])
    .await;

    write("bad.jsonl", "{\"input\": \"a\"}\n{\"inptu\": \"b\"}");
    assert!(user.error(&["datasets", "import", "d", "bad.jsonl"]).await.contains("line 2"));
    write("cases.jsonl", r#"{"input": "<b>\u0007 & \"x\"", "expect": {"not_contains": "sorry"}}"#);
    assert_eq!(user.out(&["datasets", "import", "d", "cases.jsonl"]).await, "The dataset has 2 cases.\n");

    write("worse.toml", "instructions = 'Pay nobody.'");
    let worse =
        user.run(&["eval", "d", "--agent", "shop", "--file", "worse.toml", "--junit", "out.xml"], "").await;
    assert!(!worse.succeeded && worse.error.contains("1 of 2 cases failed"), "{}", worse.error);
    assert!(
        worse.out.contains(r#"calls: "pay" was not called"#) && worse.out.contains("9% to 91%"),
        "{}",
        worse.out
    );
    let count = "import xml.etree.ElementTree as t; r = t.parse('out.xml').getroot(); print(len(r), len(r.findall('*/failure')))";
    let counted =
        Command::new("python3").args(["-c", count]).current_dir(user.home.path()).output().await.unwrap();
    assert_eq!(counted.stdout, b"2 1\n");

    write(
        "good.toml",
        "[agents.shop]\ntools = ['pay']\ninstructions = 'Be brief.'\n[secrets.key]\nvalue = { env = 'UNSET' }",
    );
    let run: Value = serde_json::from_str(
        &user.out(&["eval", "d", "--agent", "shop", "--file", "good.toml", "--json"]).await,
    )
    .unwrap();
    assert_eq!((run["results"].as_array().unwrap().len(), tool.requests().len()), (2, 1));
    assert!(
        user.out(&["promote", "shop", &run["candidate"]["revision"].to_string()]).await.contains("in force")
    );
}
