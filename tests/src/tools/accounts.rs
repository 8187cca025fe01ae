//! Acting as the user, from the parked call through the browser to the result.

use everturn_fakes::{FakeTool, ToolReply};
use reqwest::{Method, Response, header::LOCATION, redirect::Policy};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Shop,
    real_server::{file, python},
    text,
};
use crate::support::{api::Api, installation::Installation, program::Program, until};

/// The address that the workers put in links. A [`Browser`] takes it to a gateway, as a load balancer would.
const PUBLIC_URL: &str = "https://agents.example";

/// Keeps one cookie, and follows no redirect.
struct Browser {
    http: reqwest::Client,
    gateway: String,
    cookie: String,
}

impl Browser {
    fn at(api: &Api) -> Self {
        let http = everturn_http::client_builder().no_proxy().redirect(Policy::none()).build().unwrap();
        Self { http, gateway: api.url.clone(), cookie: String::new() }
    }

    fn request(&self, method: Method, url: &str) -> reqwest::RequestBuilder {
        self.http.request(
            method,
            url.replacen(PUBLIC_URL, &self.gateway, usize::from(url.starts_with(PUBLIC_URL))),
        )
    }

    async fn get(&mut self, url: &str) -> Response {
        let response = self.request(Method::GET, url).header("cookie", &self.cookie).send().await.unwrap();
        if let Some(cookie) = response.headers().get("set-cookie") {
            self.cookie = cookie.to_str().unwrap().split(';').next().unwrap().to_owned();
        }
        response
    }

    async fn submit(&self, link: &str, key: &str) -> Response {
        let form = format!("browser={}&key={key}", self.cookie.split('=').nth(1).unwrap_or_default());
        self.request(Method::POST, link).header("cookie", &self.cookie).body(form).send().await.unwrap()
    }

    /// Signs in at the authorization server, and returns the address to which that sends the browser back.
    async fn sign_in(&mut self, link: &str, user: &str) -> String {
        assert_eq!(self.get(link).await.status(), 200);
        let authorize = location(self.submit(link, "").await).await;
        let sign_in = location(self.get(&authorize).await).await;
        location(self.get(&format!("{sign_in}&user={user}")).await).await
    }
}

async fn location(response: Response) -> String {
    match response.headers().get(LOCATION) {
        Some(location) => location.to_str().unwrap().to_owned(),
        None => panic!("{}", response.text().await.unwrap()),
    }
}

impl Shop {
    /// Sends a message for a user, and returns the turn's path.
    async fn send_as(&self, conversation: &str, user: &str) -> String {
        let message = json!({"text": "go", "principal": {"user": user, "tenant": "acme"}});
        let turn =
            self.api.done(Method::POST, &format!("conversations/{conversation}/messages"), message).await;
        format!("conversations/{conversation}/turns/{}", text(&turn["id"]))
    }

    async fn chat_token(&self, conversation: &str) -> Api {
        let token = self
            .api
            .done(Method::POST, "tokens", json!({"scope": "chat", "conversation": conversation}))
            .await;
        Api { token: text(&token["token"]).to_owned(), ..self.api.clone() }
    }

    async fn last_call(&self, conversation: &str) -> Value {
        self.calls(conversation).await.pop().unwrap()
    }
}

async fn awaited_account(api: &Api, turn: &str) -> Value {
    let wait = api.reaches(turn, "waiting").await["waiting_for"][0].clone();
    assert_eq!(wait["kind"], "account");
    wait
}

#[tokio::test]
async fn a_user_signs_in_to_a_real_server_and_two_workers_refresh_the_token_once() {
    let mut command = Command::new(python().await);
    let server = Program::spawn(command.arg(file("oauth_server.py")).env_clear().kill_on_drop(true));
    let variables = [("EVERTURN_URL", PUBLIC_URL)];
    let (shop, port) = tokio::join!(Shop::with(&variables), server.word_after("listening on port "));
    let _second_worker = Program::spawn(shop.site.keyed("everturn-tools").envs(variables));
    let (_second_gateway, other_api) = Installation::serve(&mut shop.site.keyed("everturn-gateway")).await;
    let (api, origin) = (&shop.api, format!("http://127.0.0.1:{port}"));
    let control = async |path: &str| -> Value {
        api.http.get(format!("{origin}/{path}")).send().await.unwrap().json().await.unwrap()
    };
    let url = format!("{origin}/mcp");
    api.put("integrations/notes", json!({"url": url, "oauth": {}})).await;
    let declared = shop.declare("notes", json!({"kind": "mcp", "url": url, "account": "notes"})).await;
    assert!(declared["warnings"].is_null(), "{declared}");
    let source = "return await tools.notes__whoami()";
    shop.declare("job", json!({"kind": "script", "capabilities": ["notes"], "source": source})).await;
    shop.equip(&["notes", "job"]).await;
    api.owned_by("tools", 2).await;

    // The server lists nothing before Ada has signed in, and the same turn gets its functions afterwards.
    shop.script(&[("notes__everturn_connect", "{}"), ("notes__whoami", "{}")]);
    let turn = shop.send_as("ada", "ada").await;
    let link = text(&awaited_account(&shop.chat_token("ada").await, &turn).await["url"]).to_owned();
    assert!(!shop.last_request().functions.iter().any(|name| name == "notes__whoami"));
    let (mut browser, mut stranger) = (Browser::at(api), Browser::at(api));
    let callback = browser.sign_in(&link, "ada").await;
    stranger.get(&link).await;
    assert_eq!(stranger.get(&callback).await.status(), 404);
    assert_eq!(browser.get(&callback.replace("/callback/notes", "/callback/other")).await.status(), 404);
    browser.gateway = other_api.url;
    let page = browser.get(&callback).await.text().await.unwrap();
    assert!(page.contains("Your notes account is connected"), "{page}");
    for used in [&callback, &link] {
        assert_eq!(browser.get(used).await.status(), 404);
    }
    api.reaches(&turn, "succeeded").await;
    let result = shop.last_call("ada").await["result"].to_string();
    assert!(result.contains("ada with") && !result.contains("access-"), "{result}");
    assert!(!result.contains("was lost"), "{result}");

    // These conversations are spread over both workers, and those of one round meet the expired token together.
    for round in 1..=2 {
        control("expire").await;
        let names = Vec::from_iter((0..8).map(|number| format!("c{round}-{number}")));
        let turns = futures::future::join_all(names.iter().map(|name| shop.send_as(name, "ada"))).await;
        for turn in turns {
            assert!(api.reaches(&turn, "succeeded").await["warnings"].is_null());
            assert!(shop.last_request().functions.iter().any(|name| name == "notes__whoami"));
        }
        assert_eq!(control("counts").await, json!({"refreshes": round, "reuses": 0}));
    }

    // In a shared conversation Bob gets neither Ada's session nor her listing, and his script waits for him.
    api.put("conversations/room", json!({"shared": true})).await;
    shop.script(&[("job", "{}")]);
    api.reaches(&shop.send_as("room", "ada").await, "succeeded").await;
    shop.script(&[("job", "{}")]);
    let turn = shop.send_as("room", "bob").await;
    assert!(awaited_account(api, &turn).await["url"].is_null());
    assert!(!shop.last_request().functions.iter().any(|name| name == "notes__whoami"));
    let callback = stranger.sign_in(text(&shop.last_call("room").await["account"]["url"]), "bob").await;
    assert_eq!(stranger.get(&callback).await.status(), 200);
    api.reaches(&turn, "succeeded").await;
    assert!(text(&shop.last_call("room").await["result"]).starts_with("bob with"));

    // A grant that the server has revoked cannot be refreshed, so the call asks again.
    control("revoke-all").await;
    shop.script(&[("notes__whoami", "{}")]);
    let turn = shop.send_as("ada", "ada").await;
    assert_ne!(awaited_account(api, &turn).await["url"], link);
    assert_eq!(control("counts").await["reuses"], 0);
    assert_eq!(api.get("users/ada/accounts/notes?tenant=acme").await["renewable"], false);
}

#[tokio::test]
async fn a_key_comes_from_the_user_or_the_backend_and_its_link_reaches_nobody_else() {
    let (shop, tool) = tokio::join!(Shop::with(&[("EVERTURN_URL", PUBLIC_URL)]), FakeTool::start());
    let (api, user) = (&shop.api, "<b>ada</b>");
    api.put("integrations/crm", json!({"url": tool.url(""), "header": "X-Api-Key"})).await;
    for path in ["tools/find", "conversations/own/tools/find"] {
        let misspelt = json!({"kind": "http", "url": tool.url(""), "account": "cmr"});
        let (status, problem) = api.call(Method::PUT, path, misspelt).await;
        assert_eq!((status, &problem["field"]), (400, &json!("account")), "{problem}");
    }
    assert_eq!(api.refused(Method::GET, "integrations/cmr", json!({})).await, "integration_not_found");
    shop.declare("find", json!({"kind": "http", "url": tool.url(""), "account": "crm"})).await;
    api.put("agents/helper", json!({"tools": ["find"]})).await;
    shop.declare("delegate", json!({"kind": "agent", "agent": "helper"})).await;
    shop.equip(&["find", "delegate"]).await;
    let delegation = [("delegate", r#"{"task": "find it"}"#), ("find", "{}")];

    // A task's wait is shown in its parent's turn.
    shop.script(&delegation);
    tool.script([ToolReply::ok("found with adas-own-key")]);
    let turn = shop.send_as("own", user).await;
    let link = text(&awaited_account(&shop.chat_token("own").await, &turn).await["url"]).to_owned();
    let mut browser = Browser::at(api);
    assert_eq!(browser.submit(&link, "planted").await.status(), 403);
    assert_eq!(browser.get(&format!("{link}0")).await.status(), 404);
    let page = browser.get(&link).await.text().await.unwrap();
    assert!(page.contains("&lt;b&gt;ada&lt;/b&gt;") && !page.contains(user), "{page}");
    assert_eq!(browser.submit(&link, "adas-own-key").await.status(), 200);
    assert_eq!(browser.submit(&link, "second-key").await.status(), 404);
    api.reaches(&turn, "succeeded").await;
    assert_eq!(tool.requests()[0].headers["x-api-key"], "adas-own-key");
    let told =
        json!(Vec::from_iter(shop.site.model.requests().iter().map(|it| it.last_results()))).to_string();
    assert!(told.contains("found with") && !told.contains("adas-own-key"), "{told}");

    // The task of a shared conversation has one principal, but everyone in the room reads what it waits for.
    api.put("conversations/room", json!({"shared": true})).await;
    shop.script(&delegation);
    tool.script([ToolReply::ok("found")]);
    let turn = shop.send_as("room", "bob").await;
    let wait = awaited_account(&shop.chat_token("room").await, &turn).await;
    assert!(wait["url"].is_null() && wait["shared"] == true, "{wait}");
    let bob = ["accounts", "--user", "bob", "--tenant", "acme"];
    let link = shop.everturn(&[&bob[..], &["link", "crm"]].concat()).await;
    assert_eq!(browser.get(link.trim()).await.status(), 200);
    let stored = api.put("users/bob/accounts/crm?tenant=acme", json!({"value": "bobs-key"})).await;
    api.reaches(&turn, "succeeded").await;
    assert_eq!(tool.requests()[1].headers["x-api-key"], "bobs-key");
    assert_eq!(browser.get(link.trim()).await.status(), 404);
    let listed = shop.everturn(&bob).await;
    assert!(listed.contains("crm") && !format!("{listed}{stored}").contains("bobs-key"), "{listed}");
    assert_eq!(api.get("users/bob/accounts").await["items"], json!([]));
    let rival = api.done(Method::POST, "tokens", json!({"scope": "operate", "tenant": "rival"})).await;
    let rival = Api { token: text(&rival["token"]).to_owned(), ..api.clone() };
    assert_eq!(rival.get("users/bob/accounts").await["items"], json!([]));
    assert_eq!(
        rival.refused(Method::POST, "users/bob/accounts/crm/link?tenant=acme", json!({})).await,
        "forbidden"
    );
    let targets = api.each("audit", "target").await;
    assert!(targets.contains(&json!("users/-/accounts/crm")) && !json!(targets).to_string().contains("bob"));
    assert!(targets.contains(&json!("users/-/accounts/crm/link")));

    // Once the credential is deleted the next call waits again, and a chat token's stream of it shows no link.
    shop.everturn(&[&bob[..], &["delete", "crm"]].concat()).await;
    shop.script(&[("find", "{}")]);
    let turn = shop.send_as("room", "bob").await;
    let mut events = shop.chat_token("room").await.events(&format!("{turn}/stream"), "").await;
    let shown = loop {
        let (_, data) = events.next().await.unwrap();
        if data["status"] == "waiting" {
            break data;
        }
    };
    assert!(shown["account"]["integration"] == "crm" && shown["account"]["url"].is_null(), "{shown}");
    api.done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
    until("the call to end", async || shop.last_call("room").await["ended_at"].is_string().then_some(()))
        .await;
    assert_eq!(shop.last_call("room").await["status"], "cancelled");

    let erased = shop.everturn(&["erase", "--user", user, "--tenant", "acme"]).await;
    assert!(erased.contains("Accounts: 1. Schedules: 0. Chat tokens: 1."), "{erased}");
    let erased = shop.everturn(&["erase", "--user", "bob"]).await;
    assert!(erased.contains("also exists under the tenant acme"), "{erased}");
}
