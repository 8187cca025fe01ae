//! Tests the console and the chat widget in a real browser, against `everturn dev`. The scenes share both, since they are slow to start.

mod browser;
mod code;
mod knowledge;
mod operating;
mod tools;
mod widget;

use std::{env, thread};

use everturn_fakes::{FakeModel, FakeTool, Gate, Reply, ToolReply};
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpStream, process::Command};

use self::browser::{Browser, ENTER};
use crate::support::{
    api::{Api, TOKEN, encode},
    brokers,
    identity::IdentityProvider,
    program::{Program, command},
    until,
};

const ISOLATED: &str = "EVERTURN_TEST_ISOLATED";
const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const TRACES: &str = "http://127.0.0.1/trace/";

struct Scene {
    dev: Program,
    api: Api,
    browser: Browser,
    model: FakeModel,
    tool: FakeTool,
    provider: IdentityProvider,
    home: TempDir,
}

/// Starts `everturn dev`, and returns it with the link that it printed.
async fn dev(
    home: &TempDir,
    model: &FakeModel,
    provider: Option<&IdentityProvider>,
    listen: &str,
) -> (Program, String) {
    let roles = json!([{"claim": "groups", "value": "leads", "project": "default", "scope": "admin"}]);
    let dev = Program::spawn(
        command("everturn")
            .args(["dev", "--data-dir", "data", "--listen", listen, "--model", "openai/fake"])
            .current_dir(home)
            .env("HOME", home.path())
            .env("EVERTURN_NATS_SERVER", brokers::binary().await)
            .env("EVERTURN_TOKEN", TOKEN)
            .env("EVERTURN_TRACE_URL", format!("{TRACES}{{trace_id}}"))
            .envs(provider.into_iter().flat_map(|provider| provider.env(&roles)))
            .envs(model.env()),
    );
    let link = dev.word_after("Open the console: ").await;
    (dev, link)
}

/// Runs the calling test again, with nothing but loopback. Chromium drops its requests whenever a network
/// interface comes or goes, as one does with each container of the other tests.
async fn in_a_network_of_its_own() {
    let mut command = Command::new("bwrap");
    command.args([
        "--dev-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--unshare-net",
        "--unshare-pid",
        "--die-with-parent",
    ]);
    command.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    command.env(ISOLATED, "1").env("EVERTURN_NATS_SERVER", brokers::binary().await).kill_on_drop(true);
    let ran = command.output().await.expect("the console's test needs `bwrap`");
    let output = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    assert!(ran.status.success() && output.contains("1 passed"), "{output}");
}

#[tokio::test]
async fn a_person_chats_reloads_approves_and_forks_and_hostile_text_stays_text() {
    if env::var_os(ISOLATED).is_none() {
        IdentityProvider::install().await;
        return in_a_network_of_its_own().await;
    }
    let (home, model, tool) = (TempDir::new().unwrap(), FakeModel::start().await, FakeTool::start().await);
    let provider = IdentityProvider::start("0", &[("lead", &["leads"])]).await;
    let ((dev, link), browser) =
        tokio::join!(dev(&home, &model, Some(&provider), "127.0.0.1:0"), Browser::start());
    let api = Api::new(link.split_once("/console").unwrap().0.to_owned());
    api.put("tools/refund", json!({"kind": "http", "url": tool.url("/refund"), "approval": true})).await;
    api.put("providers/local", json!({"api": "openai", "base_url": "http://127.0.0.1:1/v1"})).await;
    api.put("agents/default", json!({"tools": ["refund"], "instructions": "Be brief."})).await;

    browser.open(&link).await;
    browser.sees(".empty", "No conversations yet").await;
    assert!(!dev.output().contains(TOKEN));
    assert_eq!(browser.value("location.hash + document.cookie").await, "");

    let mut scene = Scene { dev, api, browser, model, tool, provider, home };
    scene.a_reply_streams_through_a_reload().await;
    scene.a_turn_is_stopped_and_keeps_its_text().await;
    scene.a_reply_goes_on_after_everything_was_killed().await;
    scene.a_call_is_approved_in_the_inbox_and_resolved_in_the_chat().await;
    scene.a_fork_has_the_past_and_other_instructions().await;
    scene.hostile_text_stays_text().await;
    scene.every_other_page_shows_what_there_is().await;
    scene.a_turn_longer_than_a_page_shows_how_it_ended().await;
    scene.a_results_image_a_warning_and_a_servers_health_are_shown().await;
    scene.a_turn_of_code_shows_its_steps_its_waits_and_its_worker().await;
    scene.a_person_filters_corrects_a_memory_and_searches_a_folder().await;
    scene.an_operator_takes_over_replies_as_a_person_and_hands_back_and_off().await;
    scene.an_operator_reads_a_guards_note_and_edits_a_call_and_a_reply().await;
    scene.a_token_has_its_scope_until_it_is_revoked().await;
    scene.a_person_signs_on_and_reads_the_audit_trail().await;
    assert_eq!(scene.browser.errors().await, [""; 0]);
}

impl Scene {
    async fn say(&self, text: &str) {
        self.browser.write(".composer textarea", &format!("{text}{ENTER}")).await;
        self.browser.sees(".bubble", text).await;
        let is_sent = async || {
            (self.browser.value("document.querySelector('textarea').value").await == "").then_some(())
        };
        until("the box to be emptied", is_sent).await;
    }

    async fn go(&self, path: &str) {
        self.browser.open(&format!("{}/console/#/default/{path}", self.api.url)).await;
    }

    async fn a_reply_streams_through_a_reload(&self) {
        let (browser, gate) = (&self.browser, Gate::new());
        self.model
            .script(Reply::stream().delta("**First** half").wait(&gate).delta(", second half").finish());
        self.go("conversations/shop").await;
        browser.sees(".heading", "New conversation").await;
        self.say("Hello").await;
        browser.sees(".reply strong", "First").await;
        browser.reload().await;
        browser.sees(".reply[aria-busy]", "First half").await;
        gate.open();
        browser.sees(".turn button", "Fork").await;
        browser.shows(".reply", json!(["First half, second half"])).await;
        browser.sees("a.conversation", "Hello").await;
    }

    async fn a_turn_is_stopped_and_keeps_its_text(&self) {
        self.model.script(Reply::stream().delta("Endless").hang());
        self.say("Go on").await;
        self.browser.sees(".reply", "Endless").await;
        self.browser.press(".composer button", "Stop").await;
        self.browser.sees(".turn .badge", "stopped").await;
        self.browser.sees(".reply:not([aria-busy])", "Endless").await;
    }

    async fn a_reply_goes_on_after_everything_was_killed(&mut self) {
        let browser = &self.browser;
        self.model.script(Reply::stream().delta("Doomed").hang());
        self.say("Survive").await;
        browser.sees(".reply", "Doomed").await;
        self.dev.kill().await;
        browser.sees(".connection", "Reconnecting").await;
        let broker = std::fs::read_to_string(self.home.path().join("data/nats-url")).unwrap();
        until("the broker to end", async || TcpStream::connect(broker.rsplit('@').next()?).await.err()).await;
        self.dev =
            dev(&self.home, &self.model, Some(&self.provider), self.api.url.trim_start_matches("http://"))
                .await
                .0;
        browser.sees(".reply:not([aria-busy])", "echo: Survive").await;
        browser.shows(".reply", json!(["First half, second half", "Endless", "echo: Survive"])).await;

        browser.press(".turn button", "Timeline").await;
        browser.sees(".timeline .is-lost", "").await;
        browser.sees(&format!("a[href^='{TRACES}']"), "Open trace").await;
        browser.press(".lane button.label", "fake").await;
        browser.sees("dialog .json", "Be brief.").await;
        browser.press("dialog [aria-label=Close]", "").await;
        browser.press(".controls button", "State").await;
        browser.sees("dialog .json", "echo: Survive").await;
        browser.press("dialog [aria-label=Close]", "").await;
    }

    async fn a_call_is_approved_in_the_inbox_and_resolved_in_the_chat(&self) {
        let browser = &self.browser;
        let arguments = json!({"order": 9_007_199_254_740_993_u64, "note": "a\u{ad}\u{e0100}b"});
        self.model.script(Reply::call("refund", arguments));
        self.tool.script([ToolReply::cut()]);
        self.say("Refund me").await;
        browser.sees(".call button", "Approve").await;
        self.go("inbox").await;
        browser.sees(".item .json", "9007199254740993").await;
        browser.sees(".item .json", r"a\u00ad\udb40\udd00b").await;
        assert!(self.tool.requests().is_empty());
        browser.press(".item button", "Approve").await;
        self.tool.received(1).await;

        self.go("conversations/shop").await;
        browser.sees(".call .badge", "uncertain").await;
        browser.lacks(".progress").await;
        browser.press(".call button", "It happened").await;
        browser.sees(".call .badge", "succeeded").await;
    }

    async fn a_fork_has_the_past_and_other_instructions(&self) {
        let browser = &self.browser;
        let (past, asked) = (browser.texts(".bubble, .reply").await, self.model.requests().len());
        browser.press(".turn button", "Fork").await;
        browser.write("dialog [name=instructions]", "Speak Latin.").await;
        browser.press("dialog button", "Create fork").await;
        browser.sees(".heading a", "forked from shop").await;
        browser.shows(".bubble, .reply", past).await;
        self.say("Salve").await;
        browser.sees(".reply", "echo: Salve").await;
        let requests = self.model.requests();
        assert_eq!((requests.len(), requests[asked].system.as_deref()), (asked + 1, Some("Speak Latin.")));
        assert_eq!(self.tool.requests().len(), 1);
    }

    async fn hostile_text_stays_text(&self) {
        let (browser, spy) = (&self.browser, FakeTool::start().await);
        self.go("streams/app/../../agents").await;
        browser.sees(".placeholder .notice", "cannot address").await;
        let (id, image) = ("<b>a/b?#%\"", spy.url("/pixel.png"));
        let markup = format!("<img src=\"{image}\" onerror=\"window.ran=1\"><script>window.ran=1</script>");
        self.model.script(Reply::stream().delta(&markup).call("refund", json!({&markup: markup})).finish());
        self.model.script(Reply::text(format!("![leak]({image}) [click](javascript:window.ran=1) {markup}")));
        self.api.send(&encode(id), &markup).await;
        self.go(&format!("conversations/{}", encode(id))).await;
        browser.sees(".heading", id).await;
        browser.write(".call input", &markup).await;
        browser.press(".call button", "Reject").await;
        browser.sees(".reply", &format!("leak click {markup}")).await;
        browser.press(".controls button", "Events").await;
        browser.press(".events summary", "message-received").await;
        for selector in [".bubble", ".heading h1", "a.conversation", ".call .json", ".event .json"] {
            browser.sees(selector, "<img src=").await;
        }
        assert_eq!(browser.texts("main img, main script, a[href^=javascript]").await, json!([]));
        assert_eq!(browser.value("window.ran").await, json!(null));
        assert!(spy.requests().is_empty());
    }

    async fn every_other_page_shows_what_there_is(&self) {
        let browser = &self.browser;
        browser.write("[type=search]", "salve").await;
        browser.sees(".listing nav > :only-child", "Salve").await;

        let events =
            json!({"events": vec![json!({"type": "shop/item-returned", "payload": {"cents": 5}}); 250]});
        self.api.done(Method::POST, "streams/app/orders/17", events).await;
        self.go("streams").await;
        browser.press("a.entry", "app/orders/17").await;
        browser.sees(".events", "× 200").await;
        browser.press("button", "Show earlier").await;
        browser.sees(".events", "× 250").await;

        self.api
            .put(
                "schedules/daily",
                json!({"at": "2999-01-01T00:00:00Z", "conversation": "c", "text": "Wake"}),
            )
            .await;
        let pages = [
            ("fleet", ".domain", "agent"),
            ("usage", ".table", "openai/fake"),
            ("limits", ".table", "chat_messages_per_minute"),
            ("limits", ".facts", "MiB"),
            ("agents", ".entry", "Be brief."),
            ("tools", ".entry", "needs approval"),
            ("providers", ".entry", "http://127.0.0.1:1/v1"),
            ("schedules", ".entry", "Run now"),
            ("connections", ".empty", "No connections yet"),
            ("webhooks", ".empty", "No webhooks yet"),
        ];
        for (page, selector, text) in pages {
            browser.press(&format!("a[data-page={page}]"), "").await;
            browser.sees(selector, text).await;
        }
    }

    async fn a_turn_longer_than_a_page_shows_how_it_ended(&self) {
        let message = json!({"text": "Write", "policy": "external"});
        let turn = self.api.done(Method::POST, "conversations/long/messages", message).await;
        for number in 0..200 {
            self.api.put("conversations/long", json!({"title": format!("Draft {number}")})).await;
        }
        let end = format!("conversations/long/turns/{}/end", turn["id"].as_str().unwrap());
        let failure = json!({"text": "", "error": {"code": "no_ink", "message": "Out of ink"}});
        self.api.done(Method::POST, &end, failure).await;
        self.go("conversations/long").await;
        self.browser.sees(".turn .notice", "Out of ink").await;
    }

    async fn a_token_has_its_scope_until_it_is_revoked(&self) {
        let browser = &self.browser;
        let token = self.api.done(Method::POST, "tokens", json!({"scope": "operate"})).await;
        browser.open(&format!("{}/console/#/other/tools", self.api.url)).await;
        browser.press("[aria-label='Sign out']", "").await;
        browser.write("[type=password]", &format!("{}{ENTER}", token["token"].as_str().unwrap())).await;
        browser.sees(".entry", "refund").await;
        assert_eq!(browser.value("location.hash").await, "#/default/tools");
        browser.press("a[data-page=fleet]", "").await;
        browser.sees(".empty", "This needs the root token").await;
        self.go("conversations/shop").await;
        browser.sees(".bubble", "Hello").await;
        self.api.done(Method::DELETE, &format!("tokens/{}", token["id"].as_str().unwrap()), json!({})).await;
        browser.sees(".sign-in", "revoked").await;
    }

    async fn a_person_signs_on_and_reads_the_audit_trail(&self) {
        let browser = &self.browser;
        browser.open(&format!("{}/console/?state=forged&code=c", self.api.url)).await;
        browser.sees(".sign-in", "did not begin that sign-on").await;
        self.go("audit").await;
        browser.press(".sign-in button", "single sign-on").await;
        browser.press("button[name=sub]", "lead").await;
        browser.sees(".who", "lead@shop.example").await;
        browser.sees(".table", "approve call").await;
        assert_eq!(
            browser.value("location.search + location.hash + document.cookie").await,
            "#/default/audit"
        );
    }
}
