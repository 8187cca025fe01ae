//! These tests cover how providers, colleagues and groups prove who wrote a mail.

use everturn_fakes::mail::proven;
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{ANN, World};

const PASS: &str = "dmarc=pass header.from=home.test";

/// Checks whether each mail is heard. `AR` stands for Authentication-Results.
fn check(from: &str, cases: &[(&str, String, bool)]) {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (index, (server, headers, is_heard)) in cases.iter().enumerate() {
            world.connect(json!({"authserv_id": server, "allowed_senders": ["*"]})).await;
            let raw =
                format!("{}\nFrom: {from}\n\n{index}", headers.replace("AR:", "Authentication-Results:"));
            let routed = world.deliver(raw).await;
            assert_eq!(routed != "sender_unproven", *is_heard, "{headers}: {routed}");
        }
    });
}

#[test]
fn genuine_mail_is_heard_at_each_provider_and_a_forged_header_is_not() {
    let (fastmail, microsoft) = ("*.messagingengine.com", "mx.microsoft.com");
    let others = "AR: mx6.messagingengine.com; x-csa=none; x-ptr=pass\nAR: mx6.messagingengine.com; arc=none";
    let forged = format!("AR: mx6.messagingengine.com; {PASS}");
    check(
        ANN,
        &[
            (fastmail, format!("{others}\n{forged}"), true),
            (
                fastmail,
                format!("{others}\nAR: mx6.messagingengine.com; dkim=none; spf=none\n{forged}"),
                false,
            ),
            (fastmail, format!("{others}\nReceived: by mx6\n{forged}"), false),
            (fastmail, format!("{others}\nAR: other.test; {PASS}"), false),
            (fastmail, format!("AR: mx1.messagingengine.com; spf=neutral\n{forged}"), false),
            (fastmail, format!("AR: notmessagingengine.com; {PASS}"), false),
            (
                "*.yahoo.com",
                "AR: atlas2.mail.bf1.yahoo.com;\n dmarc=pass(p=NONE) header.from=home.test;".to_owned(),
                true,
            ),
            ("*.yandex.net", format!("AR: vla1-f5.qloud-c.yandex.net; spf=pass (ok) smtp.mail={ANN}"), true),
            ("mx.zoho.test", format!("AR: mx.zoho.test; dmarc=pass header.from=<{ANN}>"), true),
            (
                microsoft,
                "AR: spf=pass (sender IP is 192.0.2.1)\n smtp.mailfrom=home.test; dkim=none".to_owned(),
                true,
            ),
            (microsoft, format!("AR: mx.microsoft.com 1; {PASS}"), true),
            (microsoft, format!("AR: spf=none smtp.mailfrom=home.test\nAR: spf=pass; {PASS}"), false),
            (microsoft, format!("AR: spf=none smtp.mailfrom=home.test\nAR: mx.microsoft.com; {PASS}"), false),
            (microsoft, format!("AR: other.test; none\nAR: spf=pass; {PASS}"), false),
            ("mx", format!("AR: spf=pass; {PASS}"), false),
        ],
    );
}

#[test]
fn a_colleague_who_logged_in_is_heard_only_under_their_own_address() {
    let login = |properties| format!("AR: mx; auth=pass {properties}");
    let internal = "AR: dkim=none header.d=none;dmarc=none\nX-MS-Exchange-Organization-AuthAs: Internal";
    check(
        "ann@desk.test",
        &[
            ("mx", login("smtp.auth=Ann@desk.test"), true),
            ("mx", login("(login) smtp.auth=ann smtp.mailfrom=ann@desk.test"), true),
            ("mx", login("smtp.mailfrom=ann@desk.test"), true),
            ("mx", login("smtp.auth=bob@desk.test smtp.mailfrom=ann@desk.test"), false),
            ("mx", login("smtp.auth=bob smtp.mailfrom=ann@desk.test"), false),
            ("mx", login(""), false),
            ("mx", format!("AR: mx; spf=none\n{}", login("smtp.auth=ann")), false),
            ("mx.microsoft.com", internal.to_owned(), true),
            ("mx.microsoft.com", format!("X-MS-Exchange-Organization-AuthAs: Anonymous\n{internal}"), false),
            ("mx", internal.to_owned(), false),
        ],
    );
    check(
        ANN,
        &[
            ("mx", login("smtp.auth=ann smtp.mailfrom=ann@home.test"), false),
            ("mx.microsoft.com", internal.to_owned(), false),
        ],
    );
}

#[test]
fn mail_through_the_connections_group_is_answered_to_whoever_wrote_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let list = "Precedence: list\nList-ID: <help.desk.test>\nList-Unsubscribe: <mailto:x@desk.test>";
        assert_eq!(world.deliver(proven(ANN, &format!("{list}\n\nzero"))).await, "list_mail");
        world.connect(json!({"group": "help@desk.test"})).await;
        assert!(world.deliver(proven(ANN, &format!("{list}\n\none"))).await.starts_with("desk:"));

        let original = |results| {
            format!(
                "{list}\nX-Original-Sender: {ANN}\nX-Original-Authentication-Results: g; {results}\n\ntwo"
            )
        };
        world.answer(&world.deliver(proven("help@desk.test", &original(PASS))).await, "hi").await;
        assert_eq!(world.last().recipients, [ANN]);
        for (raw, reason) in [
            (proven("help@desk.test", &original("spf=none")), "sender_unproven"),
            (format!("From: help@desk.test\n{}", original(PASS)), "sender_unproven"),
            (proven("eve@desk.test", &original(PASS)), "sender_not_allowed"),
            (proven(ANN, "List-Id: <news.desk.test>\n\nnews"), "list_mail"),
            (proven(ANN, &format!("{list}\nAuto-Submitted: auto-replied\n\naway")), "automatic_mail"),
        ] {
            assert_eq!(world.deliver(raw).await, reason);
        }
    });
}
