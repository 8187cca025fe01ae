//! Tests `<everturn-chat>` on a page of another origin, which has a strict content security policy.

use std::{env, fs};

use axum::{
    Json, Router,
    http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{FakeModel, FakeTool, Gate, Reply, ToolReply};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{
    ISOLATED, PIXEL,
    browser::{Browser, ENTER, ESCAPE},
    dev, in_a_network_of_its_own,
};
use crate::support::{
    api::{Api, TOKEN},
    program::{Program, command},
    until,
};

/// Makes the page lose the answer to its next message, which the gateway has stored by then.
const LOSE_AN_ANSWER: &str = "void (window.fetch = ((real) => async (url, options) => {
    const response = await real(url, options);
    if (options.method !== 'POST' || (window.posts = (window.posts ?? 0) + 1) > 1) return response;
    throw new TypeError('lost');
})(window.fetch))";

struct Shop {
    /// The backend's way in, through `everturn dev`, which also runs the workers.
    api: Api,
    /// The gateway that the page uses, and its address.
    gateway: (Program, String),
    page: String,
    browser: Browser,
    model: FakeModel,
    tool: FakeTool,
    home: TempDir,
}

async fn gateway(home: &TempDir, origin: &str, listen: &str) -> (Program, String) {
    let broker = fs::read_to_string(home.path().join("data/nats-url")).unwrap();
    let gateway = Program::spawn(
        command("everturn-gateway")
            .env("EVERTURN_NATS_URL", broker.trim())
            .env("EVERTURN_TOKEN", TOKEN)
            .env("EVERTURN_LISTEN", listen)
            .env("EVERTURN_CORS_ORIGINS", origin),
    );
    let address = gateway.word_after("listening address=").await;
    (gateway, address)
}

/// Serves the shop's page, and the route at which its backend gives the signed-in user a token.
fn serve_shop(listener: TcpListener, api: Api, gateway: &str) {
    let policy = format!(
        "default-src 'none'; img-src 'self'; script-src http://{gateway}; connect-src 'self' http://{gateway}; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    );
    let html = format!(
        r#"<!doctype html><script src="http://{gateway}/widget.js" async></script>
        <everturn-chat token-url="/token" floating heading="Shop help" texts='{{"tool.refund": "Pay back"}}'></everturn-chat>"#
    );
    let page = ([(CONTENT_TYPE, "text/html".to_owned()), (CONTENT_SECURITY_POLICY, policy)], html);
    let token = async move || {
        Json(api.done(Method::POST, "tokens", json!({"scope": "chat", "principal": {"user": "ann"}})).await)
    };
    let routes = Router::new().route("/", get(page)).route("/token", get(token));
    tokio::spawn(async { axum::serve(listener, routes).await });
}

#[tokio::test]
async fn a_customer_chats_through_a_reload_a_killed_gateway_a_question_an_approval_and_a_take_over() {
    if env::var_os(ISOLATED).is_none() {
        return in_a_network_of_its_own().await;
    }
    let (home, model, tool) = (TempDir::new().unwrap(), FakeModel::start().await, FakeTool::start().await);
    let ((_dev, link), browser) = tokio::join!(dev(&home, &model, None, "127.0.0.1:0"), Browser::start());
    let api = Api::new(link.split_once("/console").unwrap().0.to_owned());
    let refund = json!({"kind": "http", "url": tool.url("/refund"), "approval": true, "user_may_approve": true, "show_result": true});
    api.put("tools/refund", refund).await;
    api.put("agents/default", json!({"tools": ["refund", "ask_user"]})).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let page = format!("http://{}", listener.local_addr().unwrap());
    let gateway = gateway(&home, &page, "127.0.0.1:0").await;
    serve_shop(listener, api.clone(), &gateway.1);

    let mut shop = Shop { api, gateway, page, browser, model, tool, home };
    shop.a_reply_streams_through_a_reload().await;
    shop.a_killed_gateway_loses_and_doubles_nothing().await;
    shop.a_message_whose_answer_is_lost_is_stored_once().await;
    shop.a_revoked_token_is_renewed_and_a_turn_is_stopped().await;
    shop.a_question_is_answered_with_a_choice_and_with_a_form().await;
    shop.a_call_is_approved_and_its_result_is_shown().await;
    shop.a_person_takes_over_and_hands_back().await;
    shop.a_photo_is_uploaded_and_a_false_one_is_refused().await;
    shop.a_failed_turn_is_retried().await;
    shop.hostile_text_stays_text_in_a_second_conversation().await;
    assert_eq!(shop.browser.errors().await, [""; 0]);
}

impl Shop {
    async fn say(&self, text: &str) {
        self.browser.write(".composer textarea", &format!("{text}{ENTER}")).await;
        self.browser.sees(".user .bubble", text).await;
    }

    /// Waits for a complete reply with this text, and for the end of its turn.
    async fn is_told(&self, text: &str) {
        self.browser.sees(".assistant:not([aria-busy]) .bubble", text).await;
        self.browser.lacks(".stop").await;
    }

    /// Returns the path of the user's latest conversation.
    async fn conversation(&self) -> String {
        let id =
            until("a conversation", async || self.api.each("conversations", "id").await.first().cloned())
                .await;
        format!("conversations/{}", id.as_str().unwrap())
    }

    async fn stored_texts(&self) -> Vec<Value> {
        self.api.each(&format!("{}/messages", self.conversation().await), "text").await
    }

    fn last_request(&self) -> String {
        self.model.requests().pop().unwrap().body.to_string()
    }

    async fn a_reply_streams_through_a_reload(&self) {
        let (browser, gates) = (&self.browser, [Gate::new(), Gate::new()]);
        let reply = Reply::stream().delta("**Fir").wait(&gates[0]).delta("st** half").wait(&gates[1]);
        self.model.script(reply.delta(", second half").finish());
        browser.open(&self.page).await;
        browser.press(".launcher", "").await;
        browser.sees("h2", "Shop help").await;
        browser.sees(".greeting", "How can we help?").await;
        self.say("Hello").await;
        browser.sees(".assistant .bubble", "Fir").await;
        gates[0].open();
        browser.sees(".assistant[aria-busy] strong", "First").await;
        browser.reload().await;
        browser.shows(".bubble", json!(["Hello", "First half"])).await;
        gates[1].open();
        self.is_told("second half").await;
        browser.shows(".bubble", json!(["Hello", "First half, second half"])).await;
        browser.shows("[aria-live=polite] p", json!(["Assistant: First half, second half"])).await;
    }

    async fn a_killed_gateway_loses_and_doubles_nothing(&mut self) {
        let (browser, gates) = (&self.browser, [Gate::new(), Gate::new()]);
        self.model.script(
            Reply::stream()
                .delta("One")
                .wait(&gates[0])
                .delta(" two")
                .wait(&gates[1])
                .delta(" three")
                .finish(),
        );
        self.model.script(Reply::text("Four"));
        self.say("Count").await;
        browser.sees(".assistant .bubble", "One").await;
        self.gateway.0.kill().await;
        browser.sees(".connection", "Reconnecting").await;
        gates[0].open();
        self.say("And on").await;
        browser.sees(".unsent", "Sending").await;

        self.gateway = gateway(&self.home, &self.page, &self.gateway.1).await;
        browser.lacks(".unsent").await;
        browser.lacks(".connection > *").await;
        browser.shows(".assistant[aria-busy] .bubble", json!(["One two"])).await;
        gates[1].open();
        self.is_told("Four").await;
        let said = ["Hello", "First half, second half", "Count", "One two three", "And on", "Four"];
        browser.shows(".bubble", json!(said)).await;
        assert_eq!(self.stored_texts().await[2..], said[2..]);
    }

    async fn a_message_whose_answer_is_lost_is_stored_once(&self) {
        self.browser.value(LOSE_AN_ANSWER).await;
        self.model.script(Reply::text("Got it"));
        self.say("Once").await;
        self.is_told("Got it").await;
        let is_sent =
            "window.posts === 2 && !Object.keys(sessionStorage).some((key) => key.includes('outbox'))";
        until("a second request", async || (self.browser.value(is_sent).await == true).then_some(())).await;
        assert_eq!(self.stored_texts().await[6..], ["Once", "Got it"]);
        self.browser.shows(".user .bubble", json!(["Hello", "Count", "And on", "Once"])).await;
    }

    async fn a_revoked_token_is_renewed_and_a_turn_is_stopped(&self) {
        let issued = self.api.each("tokens", "id").await;
        assert_eq!(issued.len(), 2, "one for each load of the page");
        for id in issued {
            self.api.done(Method::DELETE, &format!("tokens/{}", id.as_str().unwrap()), json!({})).await;
        }
        self.model.script(Reply::stream().delta("Endless").hang());
        self.say("Go on").await;
        self.browser.sees(".assistant .bubble", "Endless").await;
        self.browser.press(".stop", "").await;
        self.is_told("Endless").await;
        self.browser.sees(".divider", "Stopped").await;
    }

    async fn a_question_is_answered_with_a_choice_and_with_a_form(&self) {
        let browser = &self.browser;
        let properties =
            json!({"seats": {"type": "integer", "title": "How many"}, "note": {"type": "string"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["seats"]});
        self.model.script(Reply::call(
            "ask_user",
            json!({"question": "Which day?", "choices": ["Monday", "Friday"]}),
        ));
        self.model.script(Reply::call("ask_user", json!({"question": "For whom?", "schema": schema})));
        self.model.script(Reply::text("Booked"));
        self.say("Book").await;
        browser.sees(".choice", "Friday").await;
        browser.reload().await;
        browser.sees(".bubble", "Which day?").await;
        browser.press(".choice", "Friday").await;
        browser.write("form.card [type=number]", &format!("4{ENTER}")).await;
        self.is_told("Booked").await;
        browser.shows(".user .facts :is(dt, dd)", json!(["How many", "4"])).await;
        browser.lacks(".question").await;
        let request = self.last_request();
        assert!(request.contains("Friday") && request.contains(r#"\"seats\":4"#), "{request}");
    }

    async fn a_call_is_approved_and_its_result_is_shown(&self) {
        let browser = &self.browser;
        self.model.script(Reply::call(
            "refund",
            json!({"order_id": 9_007_199_254_740_993_u64, "note": "a\u{202e}b"}),
        ));
        self.model.script(Reply::text("Refunded"));
        self.tool.script([ToolReply::ok(r#"{"receipt": "R-1"}"#)]);
        self.say("Refund me").await;
        for text in ["Pay back", "Order id", "9007199254740993", r"a\u202eb"] {
            browser.sees(".approval", text).await;
        }
        // This message steers the turn that is waiting, so the model reads it with the call's result.
        self.say("To my card").await;
        browser.lacks(".unsent").await;
        assert!(self.tool.requests().is_empty());
        browser.press(".approval button", "Approve").await;
        self.is_told("Refunded").await;
        browser.sees(".result", "R-1").await;
        browser.lacks(".approval").await;
        let request = self.last_request();
        assert!(request.contains("To my card") && !request.contains("Refunded"), "{request}");
        assert_eq!(self.tool.requests().len(), 1);
    }

    async fn a_person_takes_over_and_hands_back(&self) {
        let (browser, conversation, asked) =
            (&self.browser, self.conversation().await, self.model.requests().len());
        let post =
            async |path, body| self.api.done(Method::POST, &format!("{conversation}/{path}"), body).await;
        post("pause", json!({})).await;
        browser.sees(".prompts .notice", "A person from our team").await;
        self.say("Anybody there?").await;
        browser.lacks(".unsent").await;
        browser.write(".composer textarea", ESCAPE).await;
        browser.lacks(".panel").await;
        post("replies", json!({"text": "Yes, *I* am", "name": "Bea"})).await;
        browser.sees(".launcher .unread", "").await;
        browser.press(".launcher", "").await;
        browser.shows(".person :is(.author, .bubble)", json!(["Bea", "Yes, I am"])).await;
        post("resume", json!({})).await;
        browser.lacks(".prompts .notice").await;
        assert_eq!(self.model.requests().len(), asked);
    }

    async fn a_photo_is_uploaded_and_a_false_one_is_refused(&self) {
        let (browser, photo, fake) =
            (&self.browser, self.home.path().join("photo.png"), self.home.path().join("fake.png"));
        fs::write(&photo, BASE64_STANDARD.decode(PIXEL).unwrap()).unwrap();
        fs::write(&fake, "no image").unwrap();
        browser.choose_file(&fake).await;
        browser.sees(".composer .file.error", "not what its name says").await;
        browser.press("[aria-label='Remove fake.png']", "").await;
        browser.choose_file(&photo).await;
        self.model.script(Reply::text("A red dot"));
        self.say("Look").await;
        self.is_told("A red dot").await;
        assert!(self.last_request().contains("data:image/png"));
        browser.press(".user .file.image", "").await;
        browser.sees("dialog canvas", "").await;
        browser.press("dialog [aria-label=Close]", "").await;
    }

    async fn a_failed_turn_is_retried(&self) {
        self.model.script(Reply::status(400));
        self.model.script(Reply::text("It worked"));
        self.say("Try this").await;
        self.browser.press(".message .notice button", "Try again").await;
        self.is_told("It worked").await;
        self.browser.lacks(".message .notice button").await;
    }

    async fn hostile_text_stays_text_in_a_second_conversation(&self) {
        let (browser, spy) = (&self.browser, FakeTool::start().await);
        let image = spy.url("/pixel.png");
        let markup = format!("<img src=\"{image}\" onerror=\"window.ran=1\"><script>window.ran=1</script>");
        let schema = json!({"type": "object", "properties": {&markup: {"title": markup, "description": markup, "enum": [markup]}}});
        let text = format!("![leak]({image}) [click](javascript:window.ran=1) {markup}");
        let question = json!({"question": markup, "choices": [markup], "schema": schema});
        self.model.script(Reply::stream().delta(text).call("ask_user", question).finish());
        browser.press("[aria-label='New conversation']", "").await;
        browser.sees(".greeting", "").await;
        self.say(&markup).await;
        browser.sees(".assistant .bubble", &format!("leak click {markup}")).await;
        for selector in [".choice", ".field"] {
            browser.sees(selector, &markup).await;
        }
        assert_eq!(browser.texts("img, script, a[href^=javascript]").await, json!([]));
        assert_eq!(browser.value("window.ran").await, json!(null));
        assert!(spy.requests().is_empty());

        until("both to be listed", async || {
            (self.api.each("conversations", "id").await.len() == 2).then_some(())
        })
        .await;
        browser.press("[aria-label='Your conversations']", "").await;
        browser.sees(".history [aria-current]", "<img src=").await;
        browser.press(".history button", "Hello").await;
        browser.sees(".person .bubble", "Yes, I am").await;
    }
}
