//! Budgets in money stop model calls, however a turn began.

use everturn_contracts::{
    agent::Agent,
    approval::Verdict,
    conversation::{Created, Message},
    model::Usage,
    project::{self, Limits, Project},
    provider::Provider,
    tenant::Tenant,
    tool::Tool,
    turns::Status,
};
use everturn_sdk::{
    Event, StreamId,
    testkit::{Sim, simulate},
};
use serde_json::json;

use crate::{
    ledger::{charge, from, spent},
    world::{MINUTE, SECOND, World, call, error_code, tool},
};

/// A million tokens of input cost a dollar.
const PRICED: &str = "anthropic/claude-haiku-4-5";

fn with_model(model: &str) -> Agent {
    Agent { model: model.parse().ok(), ..Agent::default() }
}

fn budget(usd: f64) -> Tenant {
    Tenant { monthly_budget_usd: Some(usd), ..Tenant::default() }
}

async fn in_shop(sim: &Sim, path: &str, event: impl Event) {
    sim.append(&StreamId::parse("shop", path).unwrap(), event).await;
}

async fn limit_shop(sim: &Sim, monthly_budget_usd: Option<f64>) {
    let limits = Limits { monthly_budget_usd, models: Some(vec!["*".to_owned()]), ..Limits::default() };
    sim.append(&project::stream("shop").unwrap(), Project { limits, ..Project::default() }).await;
}

/// Returns a conversation of a project that has no budget of its own.
async fn open_shop<'a>(home: &World<'a>) -> World<'a> {
    let mut shop = home.at("c");
    shop.stream = StreamId::parse("shop", "conversations/c").unwrap();
    home.sim.append(&shop.stream, Created {}).await;
    limit_shop(home.sim, None).await;
    shop
}

async fn spend(sim: &Sim, project: &str, usd: f64) {
    let usage = Usage { cost_usd: Some(usd), ..Usage::new(1, 0) };
    sim.append(&StreamId::parse(project, "app/earlier").unwrap(), spent("acme", "ann", usage)).await;
    sim.advance(3 * SECOND).await;
}

/// Returns how a turn with this model ends.
async fn ending(world: &World<'_>, model: &str, message: Message) -> String {
    let agent = StreamId::parse(world.stream.project(), "agents/default").unwrap();
    world.sim.append(&agent, with_model(model)).await;
    let turn = world.ask(message).await;
    turn.error.map_or_else(|| "ok".to_owned(), |error| error.code)
}

#[test]
fn a_tenants_budget_stops_a_turn_between_its_steps_and_stops_no_other_tenant() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append(&sim.stream("tenants/acme"), budget(0.000_01)).await;
        sim.append(&sim.stream("tenants/other"), budget(0.000_01)).await;
        let gated = Tool { approval: Some(true), ..tool() };
        world.equip(with_model(PRICED), [("refund", gated)]).await;
        world.script([call("refund", "{}")]);
        let turn = world.send(from("acme", "ann", "go")).await;
        sim.advance(2 * SECOND).await;
        let call = world.last_tool_call(&world.stream).await.offset;
        world.decide(&world.stream, call, Verdict::Approve).await;
        let turn = world.turn(turn).await;
        assert_eq!((error_code(&turn), world.calls()), ("budget_exceeded", 1));
        assert!(turn.error.unwrap().message.contains("the project's admin can change `monthly_budget_usd`"));

        let other = world.at("other");
        sim.append(&other.stream, Created {}).await;
        assert_eq!(other.ask(from("other", "ann", "go")).await.status, Status::Succeeded);
    });
}

#[test]
fn a_budget_ends_with_its_month_and_a_higher_one_holds_at_once() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let ann = || from("acme", "ann", "go");
        sim.append(&sim.stream("tenants/acme"), budget(5.0)).await;
        spend(sim, "default", 5.0).await;
        assert_eq!(ending(&world, PRICED, ann()).await, "budget_exceeded");
        sim.append(&sim.stream("tenants/acme"), budget(5.000_001)).await;
        assert_eq!(ending(&world, PRICED, ann()).await, "ok");
        assert_eq!(ending(&world, PRICED, ann()).await, "budget_exceeded");
        sim.crash_for(17 * 24 * 60 * MINUTE).await;
        assert!(sim.now().to_string().starts_with("2027-02-01"));
        assert_eq!(ending(&world, PRICED, ann()).await, "ok");
    });
}

#[test]
fn a_tenants_budget_holds_among_more_tenants_than_a_head_has_room_for() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append(&sim.stream("tenants/t-50"), budget(3.0)).await;
        let dollar = Usage { cost_usd: Some(1.0), ..Usage::new(1, 0) };
        for expected in ["ok", "ok", "budget_exceeded"] {
            let charges = (0..300).map(|tenant| spent(&format!("t-{tenant}"), "ann", dollar));
            charge(sim.journal(), &sim.stream("app/many"), charges).await;
            sim.advance(3 * SECOND).await;
            assert_eq!(ending(&world, PRICED, from("t-50", "ann", "go")).await, expected);
        }
    });
}

#[test]
fn a_model_with_no_price_is_not_called_under_a_budget_that_was_set() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append(&sim.stream("tenants/acme"), budget(5.0)).await;
        assert_eq!(ending(&world, "openai/unknown", from("acme", "ann", "go")).await, "model_not_priced");
        assert_eq!(world.calls(), 0);
        assert_eq!(ending(&world, "demo", from("acme", "ann", "go")).await, "ok");
        assert_eq!(ending(&world, "openai/unknown", from("free", "bob", "go")).await, "ok");
    });
}

#[test]
fn the_default_budget_bounds_only_what_another_project_spends_on_the_operators_providers() {
    simulate(async |sim| {
        let home = World::new(sim).await;
        let shop = &open_shop(&home).await;
        let own = json!({"api": "openai", "base_url": "https://own.test/v1",
            "prices": {"dear": {"input": 1e6, "output": 1e6}, "*": {"input": 0, "output": 0}}});
        in_shop(sim, "providers/own", serde_json::from_value::<Provider>(own).unwrap()).await;
        let go = || Message::new("go");

        spend(sim, "shop", 99.0).await;
        assert_eq!(ending(shop, "own/dear", go()).await, "ok");
        assert_eq!(ending(shop, "openai/unknown", go()).await, "ok");
        spend(sim, "shop", 1.0).await;
        assert_eq!(ending(shop, PRICED, go()).await, "budget_exceeded");
        assert_eq!(ending(shop, "own/dear", go()).await, "ok");

        // A budget that was set covers every provider: 100 at the operator's, and 10 at the project's own.
        limit_shop(sim, Some(110.0)).await;
        assert_eq!(ending(shop, "own/free", go()).await, "budget_exceeded");
        limit_shop(sim, Some(111.0)).await;
        assert_eq!(ending(shop, PRICED, go()).await, "ok");

        spend(sim, "default", 1000.0).await;
        assert_eq!(ending(&home, PRICED, go()).await, "ok");
    });
}

#[test]
fn the_default_budget_assumes_a_price_only_for_the_operators_models_that_have_none() {
    simulate(async |sim| {
        let home = World::new(sim).await;
        let shop = &open_shop(&home).await;
        let own = json!({"api": "openai", "base_url": "https://own.test/v1"});
        in_shop(sim, "providers/own", serde_json::from_value::<Provider>(own).unwrap()).await;
        let use_unpriced = async |project: &str, tokens: u64, operator_pays: bool| {
            let mut used = spent("acme", "ann", Usage::new(tokens, 0));
            used.attribution.operator_pays = operator_pays;
            sim.append(&StreamId::parse(project, "app/earlier").unwrap(), used).await;
            sim.advance(3 * SECOND).await;
        };
        let go = || Message::new("go");

        use_unpriced("shop", 1_000_000_000, false).await;
        use_unpriced("shop", 9_999_999, true).await;
        assert_eq!(ending(shop, "openai/unknown", go()).await, "ok");
        sim.advance(3 * SECOND).await;
        assert_eq!(ending(shop, "openai/unknown", go()).await, "budget_exceeded");
        assert_eq!(ending(shop, "own/unknown", go()).await, "ok");
        assert_eq!(ending(shop, "demo", go()).await, "ok");

        use_unpriced("default", 1_000_000_000, true).await;
        assert_eq!(ending(&home, "openai/unknown", go()).await, "ok");
    });
}
