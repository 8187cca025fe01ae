//! Tests what the console shows of tools.

use everturn_fakes::Reply;
use serde_json::json;

use super::{PIXEL, Scene};
use crate::{support::until, tools::server::Server};

impl Scene {
    pub(super) async fn a_results_image_a_warning_and_a_servers_health_are_shown(&self) {
        let (browser, server) = (&self.browser, Server::start().await);
        self.api.put("tools/web", server.tool()).await;
        self.api.put("agents/painter", json!({"tools": ["web", "esel"]})).await;
        let image = json!({"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]});
        self.model.script(Reply::call("web__give", image));
        self.api.ask("picture", json!({"text": "Paint", "agent": "painter"})).await;

        self.go("conversations/picture").await;
        browser.sees(".turn .notice", "There is no tool named esel").await;
        browser.press(".call summary", "web__give").await;
        browser.sees(".call .line", "image/png, 70 bytes").await;
        browser.press(".call button", "Show").await;
        let is_drawn = async || {
            (browser.value("document.querySelector('.call canvas')?.width").await == 1).then_some(())
        };
        until("the image to be drawn", is_drawn).await;

        self.go("tools").await;
        browser.press("button.name", "web").await;
        browser.sees("dialog table", "web__look").await;
        browser.sees("dialog .meta", "MCP 2025-06-18, 5 functions").await;
        browser.reload().await;
    }
}
