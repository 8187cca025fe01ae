//! Where requests and secrets may go. The transport is scripted, so nothing here opens a socket.

use everturn_contracts::secret::Used;
use everturn_http::Reach;
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{Act, World, fault, gist, status};

const SECRET: &str = "sesame/1234+x";

#[test]
fn a_secret_is_audited_sent_and_taken_out_of_whatever_comes_back() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.put_secret("key", &format!("{SECRET}\n"), &["https://shop.example"]).await;
        let call = world.refund(json!({"headers": {"Authorization": "Bearer {{secret:key}}"}})).await;
        world.script([status(200, &format!("got {SECRET}")), status(401, "bad sesame%2F1234%2Bx")]);
        let first = world.request(&call).await;
        assert_eq!(gist(world.ended(first).await), "got [redacted]");
        assert!(fault(world.run(&call).await).message.ends_with("bad [redacted]"));
        assert_eq!(world.header(0, "authorization"), Some(format!("Bearer {SECRET}")));
        let uses = sim.events::<Used>(&sim.stream("audit/secrets/key")).await;
        let wanted = json!({"tool": "refund", "conversation": "conversations/c", "call": first, "origin": "https://shop.example"});
        assert_eq!((json!(uses[0].event), uses.len()), (wanted, 2));
    });
}

#[test]
fn nothing_is_sent_if_a_secret_is_missing_is_for_another_origin_or_cannot_be_audited() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = world.refund(json!({"headers": {"x-key": "{{secret:key}}"}})).await;
        assert_eq!(gist(world.run(&call).await), "failed secret_unavailable");
        world.put_secret("key", SECRET, &["https://other.example"]).await;
        assert_eq!(gist(world.run(&call).await), "failed secret_not_allowed");
        world.put_secret("key", SECRET, &[]).await;
        sim.refuse_next::<Used>();
        assert_eq!(gist(world.run(&call).await), "failed storage_full");
        assert_eq!(world.requests().len(), 0);
    });
}

#[test]
fn a_redirect_to_another_origin_carries_only_the_secrets_that_allow_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.put_rules(json!([{"action": "allow", "host": "cdn.example"}])).await;
        world.put_secret("home", SECRET, &[]).await;
        world.put_secret("both", "both-5678", &["https://shop.example", "https://cdn.example"]).await;
        let headers = json!({"x-home": "{{secret:home}}", "x-both": "{{secret:both}}", "x-plain": "1"});
        world.script([Act::Redirect(307, "/v2"), Act::Redirect(307, "https://cdn.example/")]);
        world.run(&world.refund(json!({"headers": headers})).await).await;
        for name in ["x-home", "x-plain", "everturn-signature", "everturn-callback"] {
            assert_eq!([0, 1, 2].map(|hop| world.header(hop, name).is_some()), [true, true, false], "{name}");
        }
        assert_eq!(world.header(2, "x-both").as_deref(), Some("both-5678"));
        assert_eq!(world.requests()[2].reach, Reach::PublicOnly);
    });
}

#[test]
fn each_hop_is_judged_by_the_rules_and_the_guard() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world
            .put_rules(json!([
                {"action": "deny", "host": "site.example", "path": "/admin"},
                {"action": "hold", "host": "held.example"},
                {"action": "allow", "host": "*"},
            ]))
            .await;
        let call =
            world.declare("web", json!({"kind": "fetch"}), json!({"url": "https://site.example/"})).await;
        for (location, wanted) in [
            ("/admin/users", "failed egress_denied"),
            ("https://held.example/", "failed egress_denied"),
            ("http://10.0.0.1/", "failed address_forbidden"),
            ("ftp://site.example/", "failed redirect_refused"),
        ] {
            let sent = world.requests().len() + 1;
            world.script([Act::Redirect(302, location)]);
            assert_eq!((gist(world.run(&call).await).as_str(), world.requests().len()), (wanted, sent));
        }
    });
}

#[test]
fn rules_that_changed_since_the_request_stop_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = world.refund(json!({})).await;
        for action in ["deny", "hold"] {
            world.put_rules(json!([{"action": action, "host": "shop.example"}])).await;
            assert_eq!(gist(world.run(&call).await), "failed egress_denied");
        }
        assert_eq!(world.requests().len(), 0);
    });
}

#[test]
fn a_model_cannot_name_a_secret_or_send_one_where_it_does_not_belong() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.put_rules(json!([{"action": "allow", "host": "*"}])).await;
        world.put_secret("bound", SECRET, &["https://api.example"]).await;
        world.put_secret("unbound", "other-5678", &[]).await;
        let tool = json!({"kind": "fetch", "headers": {"x-bound": "{{secret:bound}}", "x-unbound": "{{secret:unbound}}"}});
        for url in ["https://api.example/", "https://site.example/"] {
            let arguments = json!({"url": url, "headers": {"x-own": "{{secret:bound}}"}});
            world.run(&world.declare("web", tool.clone(), arguments).await).await;
        }
        let sent = |name| [0, 1].map(|request| world.header(request, name).unwrap_or_default());
        assert_eq!(sent("x-bound"), [SECRET, ""]);
        assert_eq!(sent("x-own"), ["{{secret:bound}}"; 2]);
        assert_eq!([sent("x-unbound"), sent("everturn-signature")], [[""; 2]; 2]);
    });
}
