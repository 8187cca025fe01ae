//! Tools that act as the user, with the worker crashing at any step.

use std::time::Duration;

use everturn_contracts::{
    account::{Integration, Needed},
    calls::ToolCall,
    conversation::{Principal, PrincipalSet},
};
use everturn_http::SendError;
use everturn_sdk::testkit::{Sim, crash_at_every_step, simulate};
use everturn_secrets::{AccountRecord, Credential, Grant};
use serde_json::{Value, json};

use crate::world::{Act, MINUTE, URL, World, gist, status};

const TOKEN_URL: &str = "https://shop.example/token";
const NEW_TOKENS: &str = r#"{"access_token": "access-2", "token_type": "bearer", "refresh_token": "refresh-2", "expires_in": 3600}"#;

fn user(tenant: Option<&str>, user: &str) -> Principal {
    Principal { tenant: tenant.map(str::to_owned), user: user.to_owned() }
}

fn ada() -> Principal {
    user(Some("acme"), "ada")
}

fn integration(fields: Value) -> Integration {
    serde_json::from_value(fields).unwrap()
}

/// Returns a world whose tool needs an account, and Ada's call of it.
async fn shop(sim: &Sim, is_repeatable: bool) -> (World<'_>, ToolCall) {
    let world = World::new(sim).await;
    sim.append(&sim.stream("integrations/shop"), integration(json!({"url": URL}))).await;
    let call = world.refund(json!({"account": "shop", "repeatable": is_repeatable})).await;
    (world, ToolCall { principal: Some(ada()), ..call })
}

impl World<'_> {
    fn account(&self, principal: &Principal) -> AccountRecord {
        self.vault().account("default", principal, "shop")
    }

    fn credential(&self, value: &str) -> Credential {
        Credential::new(value, &integration(json!({"url": URL})), self.sim.now()).unwrap()
    }

    async fn connect(&self, principal: &Principal, value: &str) {
        assert!(self.account(principal).put(&self.credential(value), None).await.unwrap());
    }

    /// Gives Ada an access token that has expired, and a refresh token.
    async fn connect_expired(&self, token_url: &str) {
        let server =
            json!({"authorization_endpoint": "https://shop.example/authorize", "token_endpoint": token_url});
        let client = json!({"server": server, "id": "client"});
        let grant = Some(Grant { client, refresh_token: "refresh-1".to_owned(), claim: None });
        let credential = Credential { grant, renew_at: Some(self.sim.now()), ..self.credential("access-1") };
        assert!(self.account(&ada()).put(&credential, None).await.unwrap());
    }

    async fn parked(&self) -> Vec<Needed> {
        self.sim.advance(2 * MINUTE).await;
        self.sim.events::<Needed>(&self.stream).await.into_iter().map(|needed| needed.event).collect()
    }

    fn refreshes(&self) -> usize {
        let holds_token = |body: &[u8]| String::from_utf8_lossy(body).contains("refresh_token=refresh-1");
        self.requests().iter().filter(|request| holds_token(&request.body)).count()
    }
}

#[test]
fn a_call_carries_only_its_own_principals_credential_and_never_shows_it() {
    simulate(async |sim| {
        let (world, call) = shop(sim, false).await;
        let users = [ada(), user(Some("globex"), "ada"), user(None, "ada"), user(Some("acme"), "bob")];
        for (number, principal) in users.iter().enumerate() {
            world.connect(principal, &format!("key-number-{number}")).await;
        }
        for (number, principal) in users.into_iter().enumerate() {
            world.script([status(200, &format!("you sent key-number-{number}"))]);
            let result = gist(world.run(&ToolCall { principal: Some(principal), ..call.clone() }).await);
            assert_eq!(world.header(number, "authorization").unwrap(), format!("Bearer key-number-{number}"));
            assert!(result.starts_with("you sent") && !result.contains("key-number"), "{result}");
        }
        assert_eq!(gist(world.run(&ToolCall { principal: None, ..call }).await), "failed principal_required");
        assert_eq!(world.requests().len(), 4);
    });
}

#[test]
fn no_redirect_and_no_later_declaration_takes_a_credential_to_another_origin() {
    simulate(async |sim| {
        let (world, call) = shop(sim, false).await;
        world.connect(&ada(), "adas-key").await;
        world.put_rules(json!([{"action": "allow", "host": "*"}])).await;
        world.script([Act::Redirect(307, "https://other.example/")]);
        world.run(&call).await;
        assert!(world.header(0, "authorization").is_some() && world.header(1, "authorization").is_none());

        let tool = json!({"kind": "http", "url": "https://other.example/", "account": "shop"});
        let moved = ToolCall { principal: Some(ada()), ..world.declare("moved", tool, json!({})).await };
        assert_eq!(gist(world.run(&moved).await), "failed account_not_allowed");
        sim.append(&sim.stream("integrations/shop"), integration(json!({"url": "https://other.example/"})))
            .await;
        world.request(&moved).await;
        assert_eq!((world.parked().await.len(), world.requests().len()), (1, 2));
    });
}

#[test]
fn a_parked_call_costs_nothing_for_hours_and_goes_on_with_its_own_users_credential() {
    simulate(async |sim| {
        let (world, call) = shop(sim, false).await;
        sim.append(&world.stream, PrincipalSet { principal: ada() }).await;
        let id = world.request(&call).await;
        let request = world.parked().await.remove(0).request;
        assert!(
            request.url.unwrap().starts_with("http://127.0.0.1:7420/connect/default/") && !request.shared
        );

        world.connect(&user(None, "ada"), "another-users-key").await;
        sim.advance(MINUTE).await;
        let commits = sim.commits();
        sim.crash().await;
        // This is longer than all the attempts of a call that needs no account may take.
        sim.advance(150 * MINUTE).await;
        assert_eq!((sim.commits(), world.requests().len()), (commits, 0));

        world.connect(&ada(), "adas-key").await;
        assert_eq!(gist(world.ended(id).await), r#"{"cents":5}"#);
        assert_eq!(world.header(0, "authorization").unwrap(), "Bearer adas-key");
    });
}

#[test]
fn a_credential_that_arrives_at_any_moment_of_parking_is_used() {
    for steps in 0..40 {
        simulate(async |sim| {
            let (world, call) = shop(sim, false).await;
            sim.settle().await;
            let id = world.request(&call).await;
            let before = sim.requests();
            for _ in 0..1000 {
                if sim.requests() >= before + steps {
                    break;
                }
                tokio::task::yield_now().await;
            }
            world.connect(&ada(), "adas-key").await;
            assert_eq!(gist(world.ended(id).await), r#"{"cents":5}"#, "after {steps} requests");
        });
    }
}

#[test]
fn nothing_stays_stored_of_a_user_who_never_connects() {
    simulate(async |sim| {
        let (world, _) = shop(sim, false).await;
        let tool = json!({"account": "shop", "approval_expiry_seconds": 300});
        world.request(&ToolCall { principal: Some(ada()), ..world.refund(tool).await }).await;
        world.parked().await;
        assert_eq!(world.vault().account_holders("default", "ada").await.unwrap(), [ada()]);
        sim.advance(4 * MINUTE).await;
        assert_eq!(world.vault().account_holders("default", "ada").await.unwrap(), []);
    });
}

#[test]
fn no_crash_leaves_a_call_parked_beside_its_credential() {
    crash_at_every_step(async |sim| {
        let (world, call) = shop(sim, true).await;
        let id = world.request(&call).await;
        assert!(world.parked().await[0].request.shared);
        world.connect(&ada(), "adas-key").await;
        assert_eq!(gist(world.ended(id).await), r#"{"cents":5}"#);
    });
}

#[test]
fn a_key_that_the_service_refuses_parks_the_call_until_it_is_replaced() {
    simulate(async |sim| {
        let (world, call) = shop(sim, false).await;
        world.connect(&ada(), "old-key").await;
        world.script([status(401, "who are you?")]);
        let id = world.request(&call).await;
        assert_eq!(world.parked().await.len(), 1);
        world.account(&ada()).disconnect().await.unwrap();
        world.connect(&ada(), "new-key").await;
        assert_eq!(gist(world.ended(id).await), r#"{"cents":5}"#);
        assert_eq!(world.header(1, "authorization").unwrap(), "Bearer new-key");
    });
}

#[test]
fn no_crash_and_no_second_call_spends_a_refresh_token_twice() {
    crash_at_every_step(async |sim| {
        let (world, call) = shop(sim, true).await;
        world.connect_expired(TOKEN_URL).await;
        world.script([status(200, NEW_TOKENS)]);
        let calls = [world.request(&call).await, world.request(&call).await];
        let parked = world.parked().await;
        assert!(world.refreshes() <= 1);
        // Either the new token was stored and both calls used it, or it was lost and both ask the user.
        let stored = world.account(&ada()).read().await.unwrap().credential.unwrap();
        for id in calls {
            let is_parked = parked.iter().any(|needed| needed.call == id);
            assert_eq!(is_parked, stored.value != "access-2");
            assert_eq!(is_parked, world.outcome(id).await.is_none());
        }
    });
}

#[test]
fn a_refresh_token_is_sent_again_only_if_the_server_has_certainly_not_taken_it() {
    for (act, is_sent_again) in [
        (Act::Fail(SendError::NotSent("refused".to_owned())), true),
        (status(429, ""), true),
        (Act::Fail(SendError::TimedOut(Duration::from_secs(15))), false),
        (status(502, ""), false),
        (status(200, "not a token"), false),
        (status(400, r#"{"error": "invalid_grant"}"#), false),
    ] {
        simulate(async |sim| {
            let (world, call) = shop(sim, false).await;
            world.connect_expired(TOKEN_URL).await;
            world.script([act, status(200, NEW_TOKENS)]);
            let id = world.request(&call).await;
            assert_eq!(world.parked().await.is_empty(), is_sent_again);
            assert_eq!(world.refreshes(), 1 + usize::from(is_sent_again));
            assert_eq!(world.outcome(id).await.is_some(), is_sent_again);
        });
    }
}

#[test]
fn a_refresh_obeys_the_egress_rules_and_reaches_no_private_address_that_the_service_chose() {
    for (token_url, expected) in [
        (TOKEN_URL, "failed egress_denied"),
        ("https://127.0.0.1/oauth", "failed address_forbidden"),
        ("http://other.example/oauth", "failed address_forbidden"),
    ] {
        simulate(async |sim| {
            let (world, call) = shop(sim, false).await;
            world.put_rules(json!([{"action": "deny", "host": "*", "path": "/token"}])).await;
            world.connect_expired(token_url).await;
            assert_eq!(gist(world.run(&call).await), expected);
            let grant = world.account(&ada()).read().await.unwrap().credential.unwrap().grant.unwrap();
            assert!(world.requests().is_empty() && grant.claim.is_none());
        });
    }
}

#[test]
fn a_declaration_that_could_leak_or_mix_up_credentials_is_refused() {
    for (fields, field) in [
        (json!({"oauth": {"client_id": "a", "client_secret": "plain"}}), "oauth.client_secret"),
        (json!({"oauth": {"parameters": {"state": "x"}}}), "oauth.parameters"),
        (json!({"oauth": {"client_id": "a", "token_url": URL}}), "oauth.token_url"),
        (json!({"connect_url": "javascript:alert(1)"}), "connect_url"),
        (json!({"header": "Everturn-Signature"}), "header"),
        (json!({"origins": ["https://*.example"]}), "origins[0]"),
    ] {
        let mut fields = fields;
        fields["url"] = URL.into();
        assert_eq!(integration(fields).check().unwrap_err().field, field);
    }
    let shared = json!({"kind": "mcp", "url": URL, "account": "shop", "shared_session": true});
    assert_eq!(crate::world::tool(shared).check().unwrap_err().field, "shared_session");
}
