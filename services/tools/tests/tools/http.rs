//! What an HTTP tool is sent, and what its answers mean.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use everturn_contracts::{calls::ToolCall, conversation::Principal};
use everturn_http::SendError;
use everturn_sdk::testkit::simulate;
use everturn_secrets::Keyring;
use everturn_tools_contract::limits;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::world::{Act, MINUTE, URL, World, fault, gist, status};

#[test]
fn only_an_answer_that_rules_the_effect_out_is_a_failure() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let call = world.refund(json!({})).await;
        let unreachable = || Act::Fail(SendError::NotSent("refused".to_owned()));
        for (acts, wanted) in [
            (vec![status(201, "made")], "made"),
            (vec![status(404, "")], "failed tool_refused"),
            (vec![status(429, ""), unreachable(), status(200, "at last")], "at last"),
            ((0..limits::TOOL_ATTEMPTS).map(|_| unreachable()).collect(), "failed tool_unreachable"),
            (vec![Act::Busy("Sun, 06 Nov 1994 12:00:10 GMT"), status(200, "after a pause")], "after a pause"),
            (vec![Act::Busy("Sun, 06 Nov 1994 13:00:00 GMT")], "failed tool_refused"),
            (vec![status(500, "")], "uncertain tool_failed"),
            (vec![Act::Fail(SendError::Interrupted("reset".to_owned()))], "uncertain tool_interrupted"),
            (vec![Act::Take(11 * MINUTE)], "uncertain tool_timeout"),
            (vec![Act::Redirect(303, "/receipt"), status(200, "receipt")], "receipt"),
            (vec![Act::Redirect(307, "/moved"), status(404, "")], "uncertain tool_refused"),
            (vec![Act::Redirect(302, "/receipt"), unreachable()], "uncertain tool_unreachable"),
            (vec![Act::Redirect(301, "/moved")], "uncertain redirect_refused"),
            (
                (0..=limits::REDIRECTS).map(|_| Act::Redirect(307, "/")).collect(),
                "uncertain redirect_refused",
            ),
        ] {
            let sent = world.requests().len() + acts.len();
            world.script(acts);
            assert_eq!((gist(world.run(&call).await).as_str(), world.requests().len()), (wanted, sent));
        }
    });
}

#[test]
fn a_refusal_reaches_the_model_with_a_bounded_body() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([status(422, &format!("no such order {}", "é".repeat(100_000)))]);
        let message = fault(world.run(&world.refund(json!({})).await).await).message;
        assert!(message.contains("422") && message.contains("no such order"), "{message}");
        assert!(message.len() <= limits::TOOL_ERROR_BYTES);
    });
}

#[test]
fn a_request_is_signed_with_the_key_that_the_project_publishes() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let principal = Some(Principal { tenant: Some("acme".to_owned()), user: "u1".to_owned() });
        let call = ToolCall { principal, ..world.refund(json!({})).await };
        world.run(&call).await;
        world.run(&call).await;
        assert_ne!(world.header(0, "idempotency-key"), world.header(1, "idempotency-key"));

        let jwt = world.header(0, "everturn-signature").unwrap();
        let (signed, signature) = jwt.rsplit_once('.').unwrap();
        let jwks = world.vault().jwks("default").await.unwrap();
        let key = BASE64.decode(jwks["keys"][0]["x"].as_str().unwrap()).unwrap();
        UnparsedPublicKey::new(&ED25519, key)
            .verify(signed.as_bytes(), &BASE64.decode(signature).unwrap())
            .unwrap();
        let part = |index| {
            serde_json::from_slice::<Value>(&BASE64.decode(signed.split('.').nth(index).unwrap()).unwrap())
                .unwrap()
        };
        assert_eq!(part(0), json!({"alg": "EdDSA", "typ": "JWT", "kid": jwks["keys"][0]["kid"]}));
        let claims = part(1);
        let wanted = json!({
            "iss": "everturn",
            "aud": URL,
            "iat": claims["iat"],
            "exp": claims["iat"].as_i64().unwrap() + 300,
            "project": "default",
            "conversation": "c",
            "tool": "refund",
            "idempotency_key": world.header(0, "idempotency-key"),
            "epoch": [1, claims["epoch"][1].as_u64().unwrap()],
            "principal": {"tenant": "acme", "user": "u1"},
            "body_sha256": hex::encode(Sha256::digest(&world.requests()[0].body)),
        });
        assert_eq!(claims, wanted);
    });
}

#[test]
fn an_accepted_job_can_report_until_its_time_out_and_is_then_uncertain() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([status(202, "")]);
        let call = world.request(&world.refund(json!({"job_timeout_seconds": 3600})).await).await;
        sim.crash_for(59 * MINUTE).await;
        let url = world.header(0, "everturn-callback").unwrap();
        let token = url.strip_prefix("http://127.0.0.1:7420/callbacks/default/").unwrap();
        let callback = world.vault().verify_callback("default", token).await.unwrap();
        assert_eq!(
            (&callback.conversation, callback.call, world.outcome(call).await),
            (&world.stream, call, None)
        );
        assert_eq!(
            (gist(world.ended(call).await).as_str(), world.requests().len()),
            ("uncertain not_reported", 1)
        );
    });
}

#[test]
fn with_no_key_a_request_goes_unsigned_and_a_secret_cannot_be_used() {
    simulate(async |sim| {
        let world = World::with_keyring(sim, Keyring::default()).await;
        world.script([status(202, "job 7")]);
        let accepted = gist(world.run(&world.refund(json!({})).await).await);
        assert!(accepted.contains("cannot be reported") && accepted.ends_with("job 7"), "{accepted}");
        assert_eq!(
            (world.header(0, "everturn-signature"), world.header(0, "everturn-callback")),
            (None, None)
        );
        let call = world.refund(json!({"headers": {"x-key": "{{secret:key}}"}})).await;
        assert!(fault(world.run(&call).await).message.contains("EVERTURN_SECRET_KEY is not set"));
        assert_eq!(world.requests().len(), 1);
    });
}
