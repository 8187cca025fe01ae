//! Drives Chromium through WebDriver.

use std::{path::Path, process::Stdio};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{program::Program, until};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
/// Control and A, and then no modifier.
pub const SELECT_ALL: &str = "\u{e009}a\u{e000}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// Selectors look in the chat widget on a page that has one, and otherwise in the whole page.
const ROOT: &str = "(document.querySelector('everturn-chat')?.shadowRoot ?? document)";
/// Picks the last visible element that holds a text.
const LAST_SEEN: &str =
    "findLast((element) => element.checkVisibility() && element.innerText.includes(arguments[1]))";

/// A running browser. Its processes end with the namespace that the test runs in.
pub struct Browser {
    _driver: Program,
    http: reqwest::Client,
    session: String,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let installed = Command::new("chromedriver").arg("--version").output().await;
        assert!(installed.is_ok(), "the console's tests need Chromium and `chromedriver` on the path");
        let home = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdin(Stdio::null()).kill_on_drop(true);
        let driver = Program::spawn(command.env("HOME", home.path()).env("TMPDIR", home.path()));
        let port = driver.word_after("successfully on port ").await;
        let session = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let http = everturn_http::client_builder().no_proxy().build().unwrap();
        let mut browser = Self { _driver: driver, http, session, _home: home };
        let arguments = [
            "--headless",
            // Chromium's sandbox cannot start as root, or in most containers.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--window-size=1280,900",
            "--no-proxy-server",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await.unwrap();
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.http.request(Method::POST, format!("{}{path}", self.session));
        let response = request.json(&body).send().await.unwrap();
        let is_done = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_done { Ok(value) } else { Err(value) }
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await.unwrap();
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
            .unwrap()
    }

    /// Returns the text of every element that matches.
    pub async fn texts(&self, selector: &str) -> Value {
        self.value(&format!("[...{ROOT}.querySelectorAll({})].map((it) => it.innerText)", json!(selector)))
            .await
    }

    /// Waits until the elements that match have exactly these texts. A page draws its parts one after another.
    pub async fn shows(&self, selector: &str, texts: Value) {
        until(&format!("{selector} to be {texts}"), async || {
            (self.texts(selector).await == texts).then_some(())
        })
        .await;
    }

    /// The driver fails a script that a navigation interrupts, so this looks until it has an answer.
    async fn find(&self, selector: &str, text: &str) -> Option<String> {
        let script = format!("return [...{ROOT}.querySelectorAll(arguments[0])].{LAST_SEEN}");
        let script = json!({"script": script, "args": [selector, text]});
        let looking = async || {
            self.post("/execute/sync", script.clone()).await.inspect_err(|error| println!("{error}")).ok()
        };
        until("the page to run a script", looking).await[ELEMENT].as_str().map(str::to_owned)
    }

    pub async fn sees(&self, selector: &str, text: &str) {
        until(&format!("{selector} with {text:?}"), async || self.find(selector, text).await).await;
    }

    pub async fn lacks(&self, selector: &str) {
        until(&format!("no {selector}"), async || self.find(selector, "").await.is_none().then_some(()))
            .await;
    }

    /// Finds an element and acts on it. It tries again if the page redraws or moves the element in between.
    async fn act(&self, selector: &str, text: &str, action: &str, body: Value) {
        let acting = async || {
            let element = self.find(selector, text).await?;
            self.post(&format!("/element/{element}/{action}"), body.clone()).await.ok()
        };
        until(&format!("{action} on {selector} with {text:?}"), acting).await;
    }

    /// Presses an element with the keyboard, which unlike a click cannot miss an element that is moving.
    pub async fn press(&self, selector: &str, text: &str) {
        self.act(selector, text, "value", json!({"text": ENTER})).await;
    }

    pub async fn write(&self, selector: &str, keys: &str) {
        self.act(selector, "", "value", json!({"text": keys})).await;
    }

    /// Picks a file in the page's file input, which is hidden behind a button.
    pub async fn choose_file(&self, path: &Path) {
        let input = self.value(&format!("{ROOT}.querySelector('[type=file]')")).await;
        let element = input[ELEMENT].as_str().unwrap();
        self.post(&format!("/element/{element}/value"), json!({"text": path})).await.unwrap();
    }

    /// Returns uncaught errors and breaches of the content security policy, but not requests that failed.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({"type": "browser"})).await.unwrap();
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}
