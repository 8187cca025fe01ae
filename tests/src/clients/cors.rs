use everturn_fakes::FakeModel;
use reqwest::Method;

use crate::support::{brokers::Brokers, installation::Installation};

#[tokio::test]
async fn only_the_named_origins_pass_a_preflight_and_can_read_answers() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    for (named, origin, is_allowed) in [
        (None, "https://shop.example", false),
        (Some("http://localhost:3000, https://Shop.example/"), "https://shop.example", true),
        (Some("https://shop.example"), "https://shop.example.net", false),
        (Some("*"), "https://any.example", true),
    ] {
        let mut gateway = site.command("everturn-gateway");
        let (_gateway, api) =
            Installation::serve(gateway.envs(named.map(|it| ("EVERTURN_CORS_ORIGINS", it)))).await;
        let from_page = |method| {
            api.http
                .request(method, format!("{}/v1/projects/default/openai/responses", api.url))
                .header("Origin", origin)
        };
        let preflight = from_page(Method::OPTIONS)
            .header("Access-Control-Request-Method", "POST")
            .header("Access-Control-Request-Headers", "authorization,x-stainless-os");
        let (preflight, refusal) =
            (preflight.send().await.unwrap(), from_page(Method::POST).send().await.unwrap());
        assert_eq!(
            (preflight.status().as_u16(), refusal.status().as_u16()),
            (if is_allowed { 204 } else { 403 }, 401)
        );
        let allowed = preflight.headers().get("access-control-allow-headers");
        assert_eq!(allowed.is_some_and(|names| names == "authorization,x-stainless-os"), is_allowed);
        for headers in [preflight.headers(), refusal.headers()] {
            let allowed = headers.get("access-control-allow-origin").map(|it| it.to_str().unwrap());
            assert_eq!(allowed, is_allowed.then_some(origin), "{named:?}");
            assert!(headers["vary"] == "origin" && !headers.contains_key("access-control-allow-credentials"));
        }
    }
}
