//! `http` tools with a method and templates.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use everturn_contracts::{approval::Reason, calls::ToolCall};
use everturn_sdk::{
    Host, Payload, Timestamp,
    testkit::{crash_at_every_step, simulate},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::world::{World, gist, status, tool};

fn orders(mut fields: Value) -> Value {
    let properties = json!({"id": {}, "part": {}, "text": {}, "tags": {}});
    (fields["kind"], fields["parameters"]) = ("http".into(), json!({"properties": properties}));
    if fields["url"].is_null() {
        fields["url"] = "https://shop.example/orders/{id}".into();
    }
    fields
}

/// Returns the address and the body that these arguments make, or the error.
fn filled(fields: Value, arguments: &str) -> String {
    let tool = tool(orders(fields));
    tool.check().unwrap();
    match tool.operation().unwrap().fill(&Payload::from_json(arguments.to_owned()).unwrap()) {
        Ok(request) => format!("{} {}", request.url, request.body).replace("https://shop.example", ""),
        Err(invalid) => invalid.to_string(),
    }
}

#[test]
fn each_argument_goes_to_its_template_and_the_rest_to_the_body_or_the_query() {
    let search = json!({"method": "get", "query": {"q": "name:{text}", "tag": "{tags}", "v": "2"}});
    let fixed = json!({"method": "DELETE", "url": "https://shop.example/orders/{id}?tenant=acme"});
    for (fields, arguments, wanted) in [
        (
            json!({}),
            r#"{"z":1.10,"id":100000000000000000001,"a":null}"#,
            r#"/orders/100000000000000000001 {"z":1.10,"a":null}"#,
        ),
        (json!({"method": "PUT"}), r#"{"id":"é 50%;{id}"}"#, "/orders/%C3%A9%2050%25%3B%7Bid%7D {}"),
        (
            search.clone(),
            r#"{"id":7,"text":"a&b=c","tags":["x","y"]}"#,
            "/orders/7?q=name%3Aa%26b%3Dc&tag=x&tag=y&v=2 ",
        ),
        (search.clone(), r#"{"id":7,"text":null,"all":true,"no":null}"#, "/orders/7?v=2&all=true "),
        (search, r#"{"id":7,"V":3}"#, "V: is a parameter that only the tool may set"),
        (fixed.clone(), r#"{"id":7,"why":"late"}"#, "/orders/7?tenant=acme&why=late "),
        (
            fixed.clone(),
            r#"{"id":7,"tenant[]":"other"}"#,
            "tenant[]: is a parameter that only the tool may set",
        ),
        (fixed, "{}", "id: is a part of the path, so it must be given and not be empty"),
    ] {
        assert_eq!(filled(fields, arguments), wanted);
    }
    let long = json!({"id": "x".repeat(20_000)}).to_string();
    assert!(filled(json!({}), &long).starts_with("arguments: are longer than"));
}

#[test]
fn a_mistake_in_a_template_is_refused_and_other_braces_stay_as_they_are() {
    for (fields, wanted) in [
        (json!({"url": "https://{id}.example/"}), "url: must not have a placeholder in its host"),
        (json!({"url": "https://shop.example{id}"}), "url: must not have a placeholder in its host"),
        (json!({"url": "https://shop.example/?q={id}"}), "url: may have placeholders only in its path"),
        (
            json!({"url": "https://shop.example/{di}", "method": "GET"}),
            "url: has {di}, which is not a property",
        ),
        (json!({"query": {"key": "{{secret:key}}"}}), "query.key: must not hold credentials"),
        (json!({"method": "CONNECT"}), "method: must be one of GET, HEAD"),
    ] {
        let error = tool(orders(fields)).check().unwrap_err().to_string();
        assert!(error.starts_with(wanted), "{error}");
    }
    let plain = tool(orders(json!({"url": r#"https://shop.example/{hook}?filter={"a":1}"#})));
    assert_eq!((plain.check(), plain.operation()), (Ok(()), None));
}

/// Returns a path's segments as a server reads them that decodes it several times, and is lenient in every other way.
fn read_leniently(path: &str, decodings: usize) -> Vec<String> {
    let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().into_owned();
    let (path, mut segments) = ((0..decodings).fold(path.to_owned(), decode), Vec::new());
    for segment in path.split(['?', '#', '\0']).next().unwrap().split(['/', '\\']) {
        match segment.split(';').next().unwrap().trim() {
            "" | "." => {}
            ".." => segments.truncate(segments.len().saturating_sub(1)),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

#[test]
fn no_argument_changes_the_host_or_another_segment_of_the_path() {
    const PIECES: [&str; 30] = [
        "",
        ".",
        "..",
        "/",
        "\\",
        "?",
        "#",
        "%",
        "2",
        "e",
        "F",
        "%2e",
        "%2E",
        "%2f",
        "%5c",
        "%25",
        "25",
        "%3f",
        "%00",
        ";",
        "@",
        ":",
        " ",
        "\t",
        "\n",
        "é",
        "{part}",
        "other.example",
        "a",
        "7",
    ];
    let host = Host::simulated(20, Timestamp::default());
    let text = || {
        let [length, picks @ ..] = host.random::<5>().map(usize::from);
        picks[..length % 5].iter().map(|pick| PIECES[pick % PIECES.len()]).collect::<String>()
    };
    let (mut sent, mut refused) = (0, 0);
    for path in ["/v1/{id}/{part}/end", "/v1/{id}{part}/x/end", "/v1/.{id}/%{part}/end"] {
        let operation =
            tool(orders(json!({"url": format!("https://shop.example{path}")}))).operation().unwrap();
        for _ in 0..4000 {
            let arguments = json!({"id": text(), "part": text()});
            let Ok(request) = operation.fill(&Payload::new(&arguments).unwrap()) else {
                refused += 1;
                continue;
            };
            sent += 1;
            let url = request.url;
            assert!(
                url.as_str().starts_with("https://shop.example/v1/") && url.query().is_none(),
                "{arguments}"
            );
            for decodings in 0..4 {
                let read = read_leniently(url.path(), decodings);
                assert!(read.len() == 4 && read[0] == "v1" && read[3] == "end", "{arguments} gave {read:?}");
            }
        }
    }
    assert!(sent > 500 && refused > 500, "{sent} were sent, and {refused} refused");
}

#[test]
fn the_signature_covers_the_real_method_and_address_and_only_a_job_gets_a_callback() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.script([status(202, "")]);
        let call =
            world.declare("cancel", orders(json!({"method": "DELETE"})), json!({"id": 7, "n": 1})).await;
        assert_eq!(gist(world.run(&call).await).trim(), "[The tool answered 202 Accepted, with no content.]");
        let jwt = world.header(0, "everturn-signature").unwrap();
        let claims: Value =
            serde_json::from_slice(&BASE64.decode(jwt.split('.').nth(1).unwrap()).unwrap()).unwrap();
        assert_eq!([&claims["method"], &claims["aud"]], ["DELETE", "https://shop.example/orders/7?n=1"]);
        assert_eq!([world.header(0, "everturn-callback"), world.header(0, "content-type")], [None, None]);
    });
}

#[test]
fn egress_rules_judge_the_real_method_and_path_when_a_call_is_checked_and_when_it_is_sent() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world
            .put_rules(json!([
                {"action": "deny", "host": "*", "path": "/orders/secret"},
                {"action": "hold", "host": "*", "methods": ["DELETE"]},
            ]))
            .await;
        let unchecked =
            world.declare("read", orders(json!({"method": "GET"})), json!({"id": "secret"})).await;
        assert_eq!(gist(world.run(&unchecked).await), "failed egress_denied");
        world.declare("cancel", orders(json!({"method": "DELETE"})), json!({})).await;
        let source = "const codes = [];
            for (const id of ['secret', '../admin', 7]) codes.push(await tools.read({id}).catch(error => error.code));
            await tools.cancel({id: 7});
            return codes";
        world.script([status(200, "seven")]);
        let script = json!({"kind": "script", "source": source, "capabilities": ["read", "cancel"]});
        let job = world.request(&world.declare("job", script, json!({})).await).await;
        let mut calls = sim.events::<ToolCall>(&world.stream).await;
        let (cancel, read) = (calls.pop().unwrap(), calls.pop().unwrap());
        assert_eq!((read.event.repeatable, cancel.event.repeatable), (true, false));
        assert_eq!(cancel.event.approval.unwrap().reason, Reason::EgressRule);
        world.approve(cancel.offset).await;
        assert_eq!(gist(world.ended(job).await), r#"["egress_denied","invalid_arguments","seven"]"#);
        assert_eq!(world.requests().len(), 2);
    });
}

#[test]
fn a_get_is_tried_again_and_is_never_uncertain_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        world.script([status(503, "")].into_iter().chain((0..4).map(|_| status(404, ""))));
        let call = world.declare("read", orders(json!({"method": "GET"})), json!({"id": 7})).await;
        assert_eq!(gist(world.run(&call).await), "failed tool_refused");
        sim.replay(&[&world.stream]).await;
    });
}
