//! How many messages the broker sends for a turn, with every domain running, a chat token and ten tools.

use everturn_fakes::{FakeModel, FakeTool, Reply, ToolReply};
use reqwest::Method;
use serde_json::json;

use crate::support::{
    api::Api, brokers::Brokers, installation::Installation, program::Program, wiretap::Wiretap,
};

const MOST_FOR_A_PLAIN_TURN: usize = 16;
const MOST_MORE_FOR_A_TOOL_STEP: usize = 36;
/// The ledger reads a project's spending at most once a second, and writes it as often, however many turns there are.
/// The write for the turn before may come late, and then counts too.
const MOST_FOR_THE_LEDGER: usize = 4;
const MOST_TRIES: usize = 20;

fn deliveries(messages: &[String]) -> usize {
    messages.iter().filter(|message| message.starts_with("everturn.jo.")).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_costs_few_messages_and_none_for_idle_domains_or_uncalled_tools() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let (tap, tool) = (Wiretap::before(&site.brokers.urls()).await, FakeTool::start().await);
    tool.otherwise(ToolReply::ok("done"));
    site.model.respond_with(|request| match request.last_user_text() {
        text if text.starts_with("call") && request.last_results().is_empty() => {
            Reply::call("tool-0", json!({}))
        }
        _ => Reply::text("ok"),
    });
    let command = |name: &str| {
        let mut command = site.keyed(&format!("everturn-{name}"));
        // All the domains together take long to claim the usual number of partitions through the proxy.
        command.env("EVERTURN_NATS_URL", &tap.url).env("EVERTURN_PARTITIONS", "4");
        command
    };
    let domains = Vec::from_iter(everturn_built_in::DESCRIPTORS.iter().map(|descriptor| descriptor.domain));
    let _workers = Vec::from_iter(domains.iter().map(|domain| Program::spawn(&mut command(domain))));
    let (_gateway, api) = Installation::serve(&mut command("gateway")).await;
    for domain in domains {
        api.owned_by(domain, 1).await;
    }

    let project = |path: &str| format!("/v1/projects/shop/{path}");
    api.put("/v1/projects/shop", json!({"limits": {"private_addresses": true}})).await;
    let tools = Vec::from_iter((0..10).map(|number| format!("tool-{number}")));
    for name in &tools {
        api.put(&project(&format!("tools/{name}")), json!({"kind": "http", "url": tool.url("/")})).await;
    }
    api.put(&project("agents/clerk"), json!({"tools": tools})).await;
    // A request checks its token's issuers too, which must cost no message.
    let (_, backend) = api.call(Method::POST, &project("tokens"), json!({"scope": "operate"})).await;
    let backend = Api { token: backend["token"].as_str().unwrap().to_owned(), ..api.clone() };
    let converse = async |id: &str| {
        let wanted =
            json!({"scope": "chat", "conversation": id, "agent": "clerk", "principal": {"user": "ann"}});
        let (_, issued) = backend.call(Method::POST, &project("tokens"), wanted).await;
        let chat = Api { token: issued["token"].as_str().unwrap().to_owned(), ..api.clone() };
        let mut costs = Vec::new();
        for text in ["hello", "hello", "call", "call"] {
            let path = project(&format!("conversations/{id}/messages?wait=true"));
            let (_, turn) = chat.call(Method::POST, &path, json!({"text": text})).await;
            assert_eq!(turn["status"], "succeeded", "{turn}");
            costs.push(tap.take().await);
        }
        costs
    };
    // The first conversation fills the caches. A stalled machine makes feeds start again, and timers add messages of
    // their own, so each turn's best try counts. A cost that the turn itself has would be in every try.
    converse("first").await;
    let mut conversations = Vec::new();
    let (plain, first_call, second_call, ledger) = loop {
        conversations.push(converse(&format!("try-{}", conversations.len())).await);
        let cheapest = |turn: usize, is_ledgers: bool| {
            let messages = |costs: &Vec<Vec<String>>| {
                Vec::from_iter(
                    costs[turn].iter().filter(|it| it.contains(".tallies.") == is_ledgers).cloned(),
                )
            };
            conversations.iter().map(messages).min_by_key(Vec::len).unwrap()
        };
        // For the first call, the tool's host has to load the conversation.
        let [plain, first_call, second_call] = [1, 2, 3].map(|turn| cheapest(turn, false));
        let ledger = cheapest(1, true);
        let is_cheap = plain.len() <= MOST_FOR_A_PLAIN_TURN
            && deliveries(&plain) == 3
            && first_call.len().max(second_call.len()) <= plain.len() + MOST_MORE_FOR_A_TOOL_STEP
            && ledger.len() <= MOST_FOR_THE_LEDGER;
        if is_cheap || conversations.len() == MOST_TRIES {
            break (plain, first_call, second_call, ledger);
        }
    };
    assert_eq!(tool.requests().len(), 2 * (1 + conversations.len()));
    assert!(ledger.len() <= MOST_FOR_THE_LEDGER, "{ledger:#?}");
    println!("plain: {}, first call: {}, second call: {}", plain.len(), first_call.len(), second_call.len());

    assert!(plain.len() <= MOST_FOR_A_PLAIN_TURN, "{plain:#?}");
    assert_eq!(deliveries(&plain), 3, "the agent alone is sent the turn's three commits");
    for step in [first_call, second_call] {
        assert!(step.len() <= plain.len() + MOST_MORE_FOR_A_TOOL_STEP, "{step:#?}");
        let is_of_uncalled_tool = |message: &&String| tools[1..].iter().any(|name| message.contains(name));
        assert_eq!(plain.iter().chain(&step).find(is_of_uncalled_tool), None);
    }
}
