//! A new kind of resource needs only its descriptor. This program registers one, and runs a gateway. The
//! `everturn` command that it then uses does not link that descriptor.
#![allow(clippy::unwrap_used)]

use std::path::Path;

use everturn::local_broker::{LocalBroker, locate};
use everturn_base::{Definition, Invalid, event};
use everturn_descriptor::{
    Descriptor,
    api::{self, Code, Level, StatusCode},
    hooks::{self, Connected, Credentials, Refusal, Request, Verified},
    register,
    resource::{About, Call, Declared, Operation, ResourceKind},
};
use everturn_gateway::{Gateway, GatewaySettings};
use everturn_secrets::Keyring;
use everturn_service::{BrokerSettings, Process, ProcessSettings};
use everturn_telemetry::Telemetry;
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
struct Coupon {
    percent: u8,
}
event!(Coupon = "shop/coupon-revised");

impl Definition for Coupon {
    const KIND: &str = "coupons";
}

struct Coupons;

impl Declared for Coupons {
    const ABOUT: About = About {
        not_found: Code::not_found("coupon_not_found"),
        ..About::new("coupons", "coupon", "The shop's discounts.")
    };
    type Definition = Coupon;

    fn validate(coupon: &Coupon) -> Result<(), Invalid> {
        if coupon.percent > 100 { Err(Invalid::new("percent", "must be 100 at most")) } else { Ok(()) }
    }

    fn actions() -> Vec<Operation> {
        let label = Operation::new(api::Method::Get, "/{name}/label", Level::Operate, label);
        vec![label.named("get_coupon_label", "Read its label").answers::<Value>(StatusCode::OK, "The label")]
    }
}

async fn label(call: Call) -> api::Result<String> {
    Ok(format!("{}% off", call.context.existing::<Coupons>(&call.name).await?.definition.percent))
}

struct Pager;

impl hooks::Kind for Pager {
    fn name(&self) -> &'static str {
        "pager"
    }

    fn credentials(&self) -> &'static [&'static str] {
        &["pin"]
    }

    fn settings(&self) -> &'static [&'static str] {
        &[]
    }

    fn check(&self, _: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        credentials.get("pin").map(drop).ok_or_else(|| Invalid::new("pin", "is required"))
    }

    fn verify(&self, _: &Connected, _: &Request) -> Result<Verified, Refusal> {
        Err(Refusal::Unproven("a pager sends no webhooks"))
    }
}

static DESCRIPTOR: Descriptor =
    Descriptor { resources: &[ResourceKind::of::<Coupons>()], ..Descriptor::new("shop") };
register!(DESCRIPTOR);

static PAGER: Descriptor = Descriptor { channels: &[&Pager], ..Descriptor::new("pager") };
register!(PAGER);

const ROOT_TOKEN: &str = "test-token";

#[derive(Clone)]
struct Client {
    url: String,
    token: String,
}

impl Client {
    /// A path that does not begin with `/` is under the project `default`.
    async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let project = if path.starts_with('/') { "" } else { "/v1/projects/default/" };
        let http = everturn_http::client_builder().no_proxy().build().unwrap();
        let request = http.request(method, format!("{}{project}{path}", self.url)).bearer_auth(&self.token);
        let response = request.json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, json!({})).await.1
    }

    async fn apply(&self, folder: &Path, text: &str) -> String {
        let file = folder.join("everturn.toml");
        std::fs::write(&file, text).unwrap();
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_everturn"));
        command
            .env_clear()
            .env("HOME", folder)
            .env("EVERTURN_URL", &self.url)
            .env("EVERTURN_TOKEN", &self.token);
        let output = command.arg("apply").arg(file).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}

async fn it_has_the_routes_of_a_definition(api: &Client) {
    let put = async |body| api.call(Method::PUT, "coupons/spring", body).await;
    assert_eq!(api.get("coupons/spring").await["code"], "coupon_not_found");
    let (status, first) = put(json!({"percent": 10})).await;
    assert_eq!((status, &first["revision"]), (200, &json!(1)));
    assert_eq!(put(api.get("coupons/spring").await).await.1, first);
    for (body, field) in [
        (json!({"percent": 101}), "percent"),
        (json!({"percent": 1, "size": 1}), "size"),
        (json!([]), "body"),
    ] {
        let (status, problem) = put(body).await;
        assert_eq!((status, &problem["field"]), (400, &json!(field)));
    }
    let second = put(json!({"percent": 20})).await.1;
    assert_eq!(api.get("coupons").await["items"], json!([second]));
    assert_eq!(api.get("coupons/spring/revisions").await["items"], json!([first, second]));
    api.call(Method::POST, "coupons/spring/rollback", json!({"revision": 1})).await;
    assert_eq!(api.get("coupons/spring/label").await, "10% off");
    assert_eq!(api.call(Method::DELETE, "coupons/spring", json!({})).await.0, 204);
    assert_eq!(api.get("coupons").await["items"], json!([]));
}

async fn it_is_guarded_and_listed_for_the_console(api: &Client) {
    let issued = api.call(Method::POST, "tokens", json!({"scope": "operate"})).await.1;
    let operator = Client { token: issued["token"].as_str().unwrap().to_owned(), ..api.clone() };
    assert_eq!(operator.call(Method::PUT, "coupons/a", json!({"percent": 1})).await.0, 403);
    assert_eq!(operator.call(Method::GET, "coupons", json!({})).await.0, 200);
    let session = operator.get("/console/session").await;
    let kinds = Vec::from_iter(
        session["resources"].as_array().unwrap().iter().map(|kind| kind["name"].as_str().unwrap()),
    );
    assert!(kinds.contains(&"coupons") && !kinds.contains(&"webhooks"), "{kinds:?}");
}

async fn it_is_in_the_openapi_document(api: &Client) {
    let document = api.get("/v1/openapi.json").await;
    let put = &document["paths"]["/v1/projects/{project}/coupons/{name}"]["put"];
    assert_eq!((&put["operationId"], &put["x-scope"]), (&json!("put_coupon"), &json!("admin")));
    let schemas = &document["components"]["schemas"];
    assert_eq!(schemas["Coupon"]["required"], json!(["percent"]));
    assert!(schemas["Code"]["enum"].as_array().unwrap().contains(&json!("coupon_not_found")));
    for rest in document.to_string().split("#/components/schemas/").skip(1) {
        let name = rest.split_once('"').unwrap().0;
        assert!(schemas[name].is_object(), "the schema {name} is missing");
    }
}

async fn apply_declares_it(api: &Client, folder: &Path) {
    let misspelt = api.apply(folder, "[coupons.fall]\npercnt = 5").await;
    assert!(misspelt.contains("2: coupons.fall.percnt: is not a key of coupons"), "{misspelt}");
    let file = "[coupons.fall]\npercent = 5\n[connections.ops]\nkind = 'pager'\npin = '1'";
    assert_eq!(api.apply(folder, file).await, "connection ops: created\ncoupon fall: created\n");
    assert_eq!(api.get("coupons/fall").await["percent"], 5);
    let refused = api.apply(folder, "[connections.ops]\nkind = 'pager'").await;
    assert!(
        refused.contains("connection ops was not applied") && refused.contains("is required"),
        "{refused}"
    );
}

async fn only_the_built_in_domains_names_are_reserved(process: &Process) {
    let journal = process.open_journal().await.unwrap().unwrap();
    let join = async |domain: &str| {
        let (domain, (is_built_in, processors, host, build)) = (domain.to_owned(), Default::default());
        everturn_fleet::admit(
            &journal,
            &everturn_fleet::Profile { domain, is_built_in, processors, host, build },
        )
        .await
    };
    assert!(join("email").await.unwrap_err().to_string().contains("one of Everturn's own domains"));
    join("shop").await.unwrap();
}

#[tokio::test]
async fn a_new_kind_of_resource_is_served_documented_and_applied() {
    let folder = tempfile::tempdir().unwrap();
    let broker = LocalBroker::start(
        &locate(std::env::var_os("EVERTURN_NATS_SERVER").as_deref().map(Path::new)).await.unwrap(),
        &folder.path().join("nats"),
    )
    .await
    .unwrap();
    let settings = ProcessSettings {
        ops_listen: None,
        probe: false,
        drain_seconds: 1,
        memory_mib: None,
        broker: BrokerSettings::at(broker.url()),
    };
    let process = Process::start(settings, &Telemetry::install("test", "error").unwrap()).await.unwrap();
    let gateway = Gateway::bind(GatewaySettings {
        listen: "127.0.0.1:0".parse().unwrap(),
        token: Some(ROOT_TOKEN.to_owned()),
        previous_token: None,
        cors: Default::default(),
        console: Default::default(),
    })
    .unwrap();
    let api = Client { url: format!("http://{}", gateway.address().unwrap()), token: ROOT_TOKEN.to_owned() };
    let using = async {
        while api.call(Method::GET, "/readyz", json!({})).await.0 != 200 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        it_has_the_routes_of_a_definition(&api).await;
        it_is_guarded_and_listed_for_the_console(&api).await;
        it_is_in_the_openapi_document(&api).await;
        apply_declares_it(&api, folder.path()).await;
        only_the_built_in_domains_names_are_reserved(&process).await;
    };
    tokio::select! {
        served = gateway.serve(&process, Keyring::of([7; 32])) => panic!("the gateway ended: {served:?}"),
        used = tokio::time::timeout(std::time::Duration::from_secs(120), using) => used.unwrap(),
    }
    broker.stop().await;
}
