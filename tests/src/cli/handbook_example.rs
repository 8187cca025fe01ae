//! Tests `examples/handbook`, and the commands that it shows.

use everturn_fakes::{FakeModel, Reply};
use serde_json::{Value, json};

use super::User;
use crate::support::until;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/handbook");

#[tokio::test]
async fn the_agent_answers_from_the_handbook_reads_its_skill_and_remembers_only_its_own_user() {
    let (user, model) = (User::new().await, FakeModel::start().await);
    let mut environment = model.env();
    environment.push(("EVERTURN_MODEL", "openai/fake".to_owned()));
    let _dev = user.dev(&[], environment).await;
    let file = format!("{EXAMPLE}/everturn.toml");
    let early = user.run(&["apply", &file], "").await;
    assert!(early.succeeded && early.error.contains("There is no folder named handbook."), "{}", early.error);
    for folder in ["handbook", "skills"] {
        user.out(&["files", "put", ".", &format!("{EXAMPLE}/{folder}"), "--folder", folder]).await;
    }
    let applied = user.run(&["apply", &file], "").await;
    assert_eq!((applied.out.as_str(), applied.error.as_str()), ("agent helpdesk: unchanged\n", ""));

    // Standard input is in no directory, so its paths count from the current one.
    std::fs::write(user.home.path().join("piped.md"), "Be brief.").unwrap();
    let piped =
        user.run(&["apply", "/dev/stdin"], "[agents.piped]\ninstructions = { file = 'piped.md' }").await;
    assert!(piped.succeeded, "{}", piped.error);

    // Each call starts a conversation, and returns the last request that the model got in it.
    let chat = async |who: &str, text: &str, call: Option<(&str, Value)>| {
        if let Some((tool, arguments)) = call {
            model.script(Reply::call(tool, arguments));
        }
        user.out(&["chat", "--agent", "helpdesk", "--user", who, "--new", text]).await;
        model.requests().pop().unwrap()
    };
    let best = until("the handbook to be indexed", async || {
        let search = ("search", json!({"query": "leave for parents", "in": "documents"}));
        let request = chat("ada", "How much leave do parents get?", Some(search)).await;
        let found: Value = request.last_results()[0].parse().unwrap();
        found["results"].get(0).filter(|best| best["path"] == "handbook/leave.md").cloned()
    })
    .await;
    assert!(best["passage"].as_str().unwrap().contains("sixteen weeks"), "{best}");
    let read = chat("ada", "Show me the page.", Some(("read_file", json!({"path": best["path"]})))).await;
    assert!(read.last_results()[0].starts_with("# Leave"));

    let claim = ("read_skill", json!({"name": "expense-claim"}));
    let claimed = chat("ada", "I want my hotel bill back.", Some(claim)).await;
    assert!(claimed.last_results()[0].contains(r#"other files are ["form.md"]"#));
    let system = claimed.system.unwrap();
    assert!(system.starts_with("You answer employees'") && system.contains("<name>expense-claim</name>"));

    let remember = ("remember", json!({"text": "Works in the Oslo office."}));
    chat("ada", "Please remember that I work in Oslo.", Some(remember)).await;
    for (who, is_known) in [("ada", true), ("bob", false)] {
        let request = chat(who, "When does my office open?", None).await;
        assert_eq!(request.body.to_string().contains("Works in the Oslo office."), is_known, "{who}");
    }
}
