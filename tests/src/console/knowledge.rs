//! Tests the console's filters, and its pages for memory and folders.

use everturn_fakes::Reply;
use reqwest::Method;
use serde_json::json;

use super::{ENTER, Scene};

const MARKUP: &str = "<img src=x onerror=window.ran=1>";

impl Scene {
    pub(super) async fn a_person_filters_corrects_a_memory_and_searches_a_folder(&self) {
        let (api, browser) = (&self.api, &self.browser);
        api.put("agents/tailor", json!({"memory": true})).await;
        let principal = json!({"user": "ann/1?", "tenant": "acme"});
        let context = json!({"principal": principal, "instructions": MARKUP, "timezone": "Europe/Paris"});
        api.put("conversations/fitting", context).await;
        // The first line is a part of the second, which must not keep a person from changing it.
        for text in ["Wears size 38.".to_owned(), format!("{MARKUP} Wears size 38.")] {
            self.model.script(Reply::call("remember", json!({"text": text})));
            self.model.script(Reply::text("Noted."));
            api.ask("fitting", json!({"text": format!("Note this: {text}"), "agent": "tailor"})).await;
        }

        self.go("conversations").await;
        browser.press("[aria-label=Filters]", "").await;
        browser.write(".filters [name=agent]", "tailor").await;
        browser.press(".listing nav > :only-child", "Note this").await;
        browser.write(".filters [name=tenant]", "other").await;
        browser.sees(".list .empty", "Nothing found").await;
        browser.sees(".heading", "Europe/Paris").await;
        browser.press(".controls button", "Instructions").await;
        browser.sees("dialog pre", MARKUP).await;
        browser.press("dialog [aria-label=Close]", "").await;

        browser.press(".heading a", "ann/1?").await;
        browser.sees(".memory-line", MARKUP).await;
        browser.press(".memory-line:first-child a", "fitting").await;
        browser.sees(".message.is-linked", "Wears size 38.").await;
        browser.press(".heading a", "ann/1?").await;
        browser.press(".memory-line:first-child button", "Correct").await;
        browser.write("dialog input", &format!(" Or 40.{ENTER}")).await;
        browser.sees(".memory-line", "Or 40.").await;
        browser.press(".memory-line:last-child button", "Delete").await;
        browser.press("dialog button", "Delete").await;
        browser.sees(".memory-line:only-child", "Wears size 38. Or 40.").await;
        browser.press(".page button", "Delete all").await;
        browser.press("dialog button", "Delete").await;
        browser.sees(".empty", "Nothing is remembered").await;
        assert_eq!(api.get("users/ann%2F1%3F/memory?tenant=acme").await["files"], json!([]));

        let files = [
            ("returns.txt", format!("Parcels go back within a month. {MARKUP}")),
            ("scan.pdf", "%PDF-1.7 torn".to_owned()),
            (
                "hems/SKILL.md",
                "---\nname: hems\ndescription: Shortens trousers.\n---\nFold twice.".to_owned(),
            ),
            ("darts/SKILL.md", "It has no front matter.".to_owned()),
        ];
        for (path, text) in files {
            let request = api.request(Method::PUT, &format!("folders/handbook/files/{path}"));
            request.body(text).send().await.unwrap().error_for_status().unwrap();
        }
        browser.press("a[data-page=folders]", "").await;
        browser.press("a.entry", "handbook").await;
        browser.sees(".unreadable", "scan.pdf").await;
        browser.sees(".skills", "Shortens trousers.").await;
        browser.sees(".skills .notice", "darts").await;
        browser.sees(".facts", "up to date").await;
        browser.write("[type=search]", &format!("parcel{ENTER}")).await;
        browser.sees(".passage", MARKUP).await;
        assert_eq!(browser.texts("main img").await, json!([]));
    }
}
