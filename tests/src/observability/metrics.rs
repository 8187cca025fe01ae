use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use everturn_fakes::{Gate, Reply, ToolReply};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{
    Observed,
    scrape::{scrape, shows, value},
};
use crate::support::api::answer;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn text_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap() + "\n",
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("everturn_") && !word.ends_with('_')).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_metric_that_the_chart_names_is_exported_before_any_turn_and_is_documented() {
    let stack = Observed::start(Vec::new()).await;
    let gateway = crate::support::until("the storage to be read", async || {
        Some(scrape(&stack.gateway).await).filter(|page| page.contains("everturn_storage_used_ratio{"))
    });
    let worker = stack.another("devices");
    let devices = crate::support::until("the devices domain to start", async || {
        Some(scrape(&worker).await).filter(|page| page.contains("everturn_webhooks_parked_total 0"))
    });
    let dispatcher = stack.another("workers");
    let dispatch = crate::support::until("the workers domain to start", async || {
        Some(scrape(&dispatcher).await).filter(|page| page.contains("everturn_unclaimed_work{"))
    });
    let searcher = stack.another("search");
    let search = crate::support::until("the search domain to start", async || {
        Some(scrape(&searcher).await).filter(|page| page.contains("everturn_search_ready 1"))
    });
    let evaluator = stack.another("evals");
    let evals = crate::support::until("the evals domain to start", async || {
        Some(scrape(&evaluator).await).filter(|page| page.contains("everturn_trials_total{"))
    });
    let page = gateway.await + &scrape(&stack.agent).await + &devices.await + &dispatch.await + &search.await;
    let page = page + &evals.await;
    let series: String = page.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    let exported = metric_names(&series);

    for place in ["helm/everturn/files", "helm/everturn/templates", "docs/operations/operating.md"] {
        let text = text_under(&root().join(place));
        let named = metric_names(&text);
        assert!(!named.is_empty(), "{place} names no metric");
        let missing: Vec<_> = named.difference(&exported).collect();
        assert!(missing.is_empty(), "{place} names {missing:?}, which nothing exports");
    }
    let reference = text_under(&root().join("docs/operations/observability.md"));
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(page.contains(&format!("# HELP {name} ")), "{name} has no help");
        assert!(reference.contains(&format!("`{name}`")), "{name} is not documented");
    }
    for counter in
        ["uncertain_outcomes_total", "fenced_writes_total", "takeovers_total", "model_tokens_total"]
    {
        assert_eq!(value(&page, &format!(r#"{counter} domain="agent""#)), 0.0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_is_counted_under_labels_that_no_user_chooses() {
    let (stack, gate) = (Observed::start(Vec::new()).await, Gate::new());
    stack.api.put("agents/mine-a", json!({"model": "openai/mine-m"})).await;
    stack.site.model.script(Reply::stream().wait(&gate).delta("hello").usage(30, 4).finish());
    let watching = async {
        stack.site.model.wait_for_requests(1).await;
        let page = shows(&stack.agent, "open_obligations", |open| open == 1.0).await;
        assert_eq!(value(&page, "attempts_running"), 1.0);
        assert_eq!([value(&page, "partitions_owned"), value(&page, "partitions")], [64.0, 64.0]);
        gate.open();
    };
    tokio::join!(stack.api.ask("mine-c", json!({"text": "hi", "agent": "mine-a"})), watching);
    answer(stack.api.request(Method::from_bytes(b"mine-v").unwrap(), "/mine-p")).await;

    let agent = shows(&stack.agent, "open_obligations", |open| open == 0.0).await;
    for (query, expected) in [
        (r#"model_tokens_total provider="openai" type="input""#, 30.0),
        (r#"model_tokens_total type="output""#, 4.0),
        ("model_time_to_first_token_seconds_count", 1.0),
        ("append_duration_seconds_count", 2.0),
        ("oldest_open_obligation_age_seconds", 0.0),
        ("broker_connected", 1.0),
    ] {
        assert_eq!(value(&agent, query), expected, "{query}");
    }
    let has_ended =
        async || Some(scrape(&stack.agent).await).filter(|page| page.contains("invoke_agent_duration"));
    let agent = crate::support::until("the turn's duration", has_ended).await;
    for line in [
        r#"gen_ai_invoke_agent_duration_seconds_count{error_type=""} 1"#,
        r#"gen_ai_client_operation_duration_seconds_count{gen_ai_operation_name="chat",gen_ai_provider_name="openai",error_type=""} 1"#,
        r#"gen_ai_provider_name="openai",gen_ai_token_type="input",le="16"} 0"#,
        r#"gen_ai_provider_name="openai",gen_ai_token_type="input",le="64"} 1"#,
    ] {
        assert!(agent.contains(line), "{line} is not in {agent}");
    }
    let gateway = scrape(&stack.gateway).await;
    assert_eq!(value(&gateway, r#"http_requests_total status="4xx""#), 1.0);
    assert_eq!(value(&gateway, "http_request_duration_seconds_count /messages"), 1.0);
    assert!(!(agent + &gateway).contains("mine-"));

    // One call is refused by its provider, and the other has no provider to be sent to.
    stack.site.model.script(Reply::status(401));
    stack.api.put("providers/own", json!({"api": "openai", "base_url": stack.tool.url("/v1")})).await;
    stack.api.put("agents/lost", json!({"model": "own/model"})).await;
    assert_eq!(stack.api.call(Method::DELETE, "providers/own", json!({})).await.0, 204);
    for agent in ["mine-a", "lost"] {
        assert_eq!(stack.api.ask(agent, json!({"text": "hi", "agent": agent})).await["status"], "failed");
    }
    let agent = scrape(&stack.agent).await;
    for provider in ["openai", "other"] {
        assert_eq!(
            value(&agent, &format!(r#"model_calls_total provider="{provider}" outcome="failed""#)),
            1.0
        );
    }

    stack.site.brokers.kill(0).await;
    for program in [&stack.gateway, &stack.agent] {
        shows(program, "broker_connected", |connected| connected == 0.0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_workers_call_counts_as_one_uncertain_outcome_and_a_drain_as_no_takeover() {
    let mut stack = Observed::start(Vec::new()).await;
    stack.site.model.script(Reply::call("lookup", json!({})));
    stack.tool.script([ToolReply::ok("never").after(&Gate::new())]);
    let killing = async {
        stack.tool.received(1).await;
        stack.tools.signal(Signal::KILL);
        stack.another("tools")
    };
    let (_, successor) = tokio::join!(stack.api.ask("c", json!({"text": "hi"})), killing);

    shows(&successor, "takeovers_total", |taken| taken == 64.0).await;
    shows(&successor, "uncertain_outcomes_total", |count| count == 1.0).await;
    for bystander in [&stack.agent, &stack.gateway] {
        assert_eq!(value(&scrape(bystander).await, "uncertain_outcomes_total"), 0.0);
    }

    let relief = stack.another("agent");
    stack.api.owned_by("agent", 2).await;
    stack.agent.signal(Signal::TERM);
    stack.agent.ended().await;
    let page = shows(&relief, "partitions_owned", |owned| owned == 64.0).await;
    assert_eq!(value(&page, "takeovers_total"), 0.0);
}
