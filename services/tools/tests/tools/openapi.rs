//! What an OpenAPI document gives, and where its operations may go.

use everturn_contracts::{
    mounts::{Function, Listing, ServerDescribed},
    tool::ToolRef,
};
use everturn_sdk::{
    Outcome, Payload, Settled,
    testkit::{crash_at_every_step, simulate},
};
use everturn_tool_calls::schema;
use everturn_tools_contract::{
    limits,
    openapi::{Api, Document, check_inline},
};
use serde_json::{Value, json};

use crate::world::{MINUTE, World, fault, gist, status, tool};

const SHOP: &str = include_str!("shop.yaml");
const API: &str = "https://shop.example/v1";

fn list(mut fields: Value, document: &str) -> Result<(Vec<Function>, ServerDescribed), String> {
    fields["kind"] = "openapi".into();
    Api::new(&tool(fields), None).list(&Document::parse(document)?)
}

fn shop() -> (Vec<Function>, ServerDescribed) {
    let fields =
        json!({"url": API, "document": SHOP, "headers": {"x-api-key": "k"}, "query": {"version": "2"}});
    list(fields, SHOP).unwrap()
}

fn document(paths: Value) -> Value {
    json!({"openapi": "3.1.0", "paths": paths})
}

/// Checks the arguments as a call's are, and returns the request in one line.
fn request(name: &str, arguments: Value) -> Result<String, String> {
    let (functions, described) = shop();
    schema::validate(&functions.iter().find(|it| it.name == name).unwrap().parameters, &arguments)?;
    let operation = &described.operations[name];
    let filled = operation.fill(&Payload::new(&arguments).unwrap()).map_err(|invalid| invalid.to_string())?;
    let headers =
        filled.headers.iter().map(|(name, value)| format!(" [{name}: {value}]")).collect::<String>();
    let line = format!("{} {}{headers} {}", operation.method, filled.url, filled.body);
    Ok(line.replace(API, "").replace("%5B", "[").replace("%5D", "]").trim_end().to_owned())
}

#[test]
fn parameters_and_bodies_are_sent_as_the_document_describes_them() {
    for (name, arguments, wanted) in [
        (
            "orders_list",
            json!({"ids": [1, 2], "country": ["no", "se"], "filter": {"paid": true}, "created_before": "2027"}),
            "GET /orders?version=2&ids=1,2&country=no&country=se&filter[paid]=true&created%3C=2027",
        ),
        (
            "get_orders_order-id",
            json!({"order-id": 7, "X-Locale": "nb"}),
            "GET /orders/7?version=2 [X-Locale: nb]",
        ),
        (
            "addOrder",
            json!({"sku": "a", "note": null, "parts": [{"sku": "b", "parts": []}]}),
            r#"POST /orders?version=2 [content-type: application/json] {"sku":"a","note":null,"parts":[{"sku":"b","parts":[]}]}"#,
        ),
        (
            "setTags",
            json!({"order-id": 7, "body": ["x"]}),
            r#"PUT /orders/7?version=2 [content-type: application/json] ["x"]"#,
        ),
        (
            "pay",
            json!({"cents": 5, "lines": [{"text": "a b"}]}),
            "POST /payments?version=2 [content-type: application/x-www-form-urlencoded] cents=5&lines[0][text]=a%20b",
        ),
    ] {
        assert_eq!(request(name, arguments).as_deref(), Ok(wanted));
    }
}

#[test]
fn a_caller_is_held_to_the_schema_and_cannot_set_what_the_tool_sets() {
    for (name, arguments, named) in [
        ("addOrder", json!({}), "sku"),
        ("addOrder", json!({"sku": "a", "id": 1}), "id"),
        ("pay", json!({"cents": 0}), "cents"),
        ("orders_list", json!({"version": "1"}), "version"),
        ("get_orders_order-id", json!({"order-id": 7, "X-Api-Key": "mine"}), "X-Api-Key"),
        ("get_orders_order-id", json!({"order-id": 7, "X-Forwarded-Host": "a"}), "X-Forwarded-Host"),
        ("get_orders_order-id", json!({"order-id": 7, "X-Locale": "a\r\nHost: b"}), "printable ASCII"),
    ] {
        let error = request(name, arguments).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn an_operation_that_cannot_be_offered_is_named_with_its_place_and_the_cause() {
    let (functions, described) = shop();
    assert_eq!(functions.len(), 5);
    assert_eq!(Vec::from_iter(&described.read_only), ["get_orders_order-id", "orders_list"]);
    let wanted = [
        ("upload at #/paths/~1photos/post", "multipart/form-data"),
        ("lost at #/paths/~1lost/post", "#/components/schemas/Lost names nothing"),
        ("foreign at #/paths/~1lost/put", "names another file"),
        ("circle at #/paths/~1lost/patch", "leads in a circle"),
        ("away at #/paths/~1away/get", "https://other.example is at another origin"),
        ("climb at #/paths/~1%2e%2e~1admin/get", "its path must begin with `/`"),
        ("host at #/paths/.other.example~1/get", "its path must begin with `/`"),
    ];
    assert_eq!(described.left_out.len(), wanted.len(), "{:#?}", described.left_out);
    for (reason, (place, cause)) in described.left_out.iter().zip(wanted) {
        assert!(reason.contains(place) && reason.contains(cause), "{reason}");
    }
    let chosen = json!({"url": API, "document": SHOP, "functions": ["orders/list", "pay", "nope"]});
    let (functions, described) = list(chosen, SHOP).unwrap();
    assert_eq!(
        (functions.len(), &described.left_out[..]),
        (2, &["it has no operation nope, which `functions` names".to_owned()][..])
    );
}

#[test]
fn a_broken_document_is_refused_with_the_cause_and_the_place() {
    for (text, wanted) in [
        (" \n", "is empty"),
        ("<!DOCTYPE html>", "is HTML"),
        ("{\n\"openapi\": \"3.0.0\",\n}", "line 3 column 1"),
        ("openapi: 3.0.0\npaths:\n  /a: [\n", "line 3"),
        ("swagger: '2.0'", "Swagger 2.0"),
        ("openapi: 4.0.0", "the version 4.0.0"),
        ("openapi.yaml", "is neither a whole URL"),
        ("detail: Not Found", "has no field `openapi`"),
        ("openapi: 3.0\npaths: []", "#/paths"),
    ] {
        let error =
            check_inline(&tool(json!({"kind": "openapi", "url": API, "document": text}))).unwrap_err();
        assert!(error.field == "document" && error.reason.contains(wanted), "{text}: {error}");
    }
}

#[test]
fn a_document_chooses_the_path_of_its_server_and_never_the_origin() {
    let address = |servers: Value| {
        let mut document = document(json!({"/a": {"get": {}}}));
        document["servers"] = servers;
        let listed = list(json!({"url": "https://shop.example/docs/api.json"}), &document.to_string());
        listed.map(|(_, described)| described.operations["get_a"].url.clone())
    };
    let variables = json!({"v": {"default": "v2"}});
    assert_eq!(address(json!([])).unwrap(), "https://shop.example/a");
    let servers = json!([{"url": "https://other.example"}, {"url": "/{v}/", "variables": variables}]);
    assert_eq!(address(servers).unwrap(), "https://shop.example/v2/a");
    for other in ["//other.example", "http://shop.example", "https://shop.example@other.example"] {
        assert!(address(json!([{"url": other}])).unwrap_err().contains("another origin"), "{other}");
    }
}

#[test]
fn references_that_multiply_give_a_smaller_schema_that_still_takes_valid_arguments() {
    let level = |number: usize| json!({"$ref": format!("#/levels/{number}")});
    let wide = |number: usize| {
        let fields = (0..10).map(|field| (format!("f{field}"), level(number + 1)));
        json!({"type": "object", "properties": Value::from_iter(fields), "additionalProperties": false})
    };
    let body = json!({"required": true, "content": {"application/json": {"schema": level(0)}}});
    let mut document = document(json!({"/a": {"post": {"requestBody": body}}}));
    document["levels"] = (0..30).map(wide).chain([json!({})]).collect();
    let (functions, _) = list(json!({"url": API}), &document.to_string()).unwrap();
    assert!(functions[0].parameters.to_string().len() <= limits::SCHEMA_BYTES);
    let deep = (0..20).fold(json!({}), |inner, _| json!({"f1": inner}));
    assert_eq!(schema::validate(&functions[0].parameters, &deep), Ok(()));
    assert!(schema::validate(&functions[0].parameters, &json!({"f1": {"other": 1}})).is_err());
}

async fn listed(world: &World<'_>, mut fields: Value) -> Outcome<Vec<Function>> {
    (fields["kind"], fields["url"]) = ("openapi".into(), API.into());
    fields["headers"] = json!({"X-Api-Key": "{{secret:key}}"});
    let revision = world.sim.append(&world.sim.stream("tools/shop"), tool(fields)).await;
    let server = ToolRef { name: "shop".to_owned(), revision, is_mounted: false };
    world.sim.append(&world.stream, Listing { server, turn: None }).await;
    world.sim.advance(MINUTE).await;
    world.sim.events::<Settled<Listing>>(&world.stream).await.pop().unwrap().event.outcome
}

#[test]
fn a_document_is_fetched_under_the_egress_rules_and_with_credentials_only_from_the_apis_origin() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.put_secret("key", "sesame-1234", &[]).await;
        let echo = document(json!({"/a": {"get": {"summary": "Use sesame-1234"}}})).to_string();
        world.script([status(200, &echo), status(200, SHOP), status(404, "")]);
        let Outcome::Succeeded(functions) =
            listed(&world, json!({"document": "https://shop.example/api.json"})).await
        else {
            panic!("it was not listed")
        };
        assert_eq!(functions[0].description, "Use [redacted]\nGET /a");
        let elsewhere = json!({"document": "https://docs.example/api.yaml"});
        assert!(matches!(listed(&world, elsewhere.clone()).await, Outcome::Succeeded(_)));
        assert_eq!(
            [world.header(0, "x-api-key"), world.header(1, "x-api-key")],
            [Some("sesame-1234".to_owned()), None]
        );
        assert!(fault(listed(&world, elsewhere.clone()).await).message.contains("answered 404"));
        world.put_rules(json!([{"action": "deny", "host": "docs.example"}])).await;
        assert_eq!(fault(listed(&world, elsewhere).await).code, "egress_denied");
    });
}

#[test]
fn an_operation_is_listed_and_called_at_most_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.declare("shop", json!({"kind": "openapi", "url": API, "document": SHOP}), json!({})).await;
        let source = "return (await tools.shop__addOrder({sku: 'a'})).sku";
        let job = json!({"kind": "script", "source": source, "capabilities": ["shop__addOrder"]});
        let outcome = world.run(&world.declare("job", job, json!({})).await).await;
        if gist(outcome.clone()) != "a" {
            assert!(fault(outcome).message.contains("shop__addOrder: uncertain"));
        }
        assert!(world.requests().len() <= 1);
        sim.replay(&[&world.stream]).await;
    });
}
