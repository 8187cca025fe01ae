use everturn_fakes::Quirk;

use super::*;

fn written(calls: &[AskedCall]) -> Vec<String> {
    calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect()
}

#[tokio::test]
async fn calls_are_decoded_and_answered_under_every_pair_of_quirks() {
    let expected = [r#"get_weather{"city":"Paris"}"#, r#"get_weather{"city":"Oslo"}"#, "get_time{}"];
    let reply = Reply::stream()
        .delta("Looking.")
        .call("get_weather", json!({ "city": "Paris" }))
        .call("get_weather", json!({ "city": "Oslo" }))
        .call("get_time", json!({}));
    let pairs =
        Quirk::ALL.iter().enumerate().flat_map(|(at, a)| Quirk::ALL[at..].iter().map(move |b| vec![*a, *b]));
    let unmarked = vec![Quirk::NoIndex, Quirk::NoId, Quirk::RepeatedName];
    for quirks in pairs.chain([Vec::new(), unmarked, Quirk::ALL.to_vec()]) {
        let rig = Rig::start().await;
        for format in Format::ALL {
            let mut prompt = with_tools(format);
            let reply = quirks.iter().fold(reply.clone(), |reply, quirk| reply.quirk(*quirk));
            let completion = rig.step(&mut prompt, reply.finish()).await;
            assert_eq!(written(&completion.calls), expected, "{format:?} {quirks:?}");
            assert_eq!(completion.finish, Finish::Stop);

            let request = rig.accepted(&prompt).await;
            let sent =
                Vec::from_iter(request.calls.iter().map(|call| format!("{}{}", call.name, call.arguments)));
            assert_eq!(sent, expected, "{format:?} {quirks:?}");
            assert_eq!(request.last_results(), ["ok"; 3]);
            assert_eq!(request.functions, ["get_weather", "get_time"]);
        }
    }
}

#[tokio::test]
async fn the_other_dialects_of_compatible_servers_give_the_right_calls() {
    let delta = |index: Option<u64>, id: &str, name: &str, arguments: &str| json!({ "index": index, "id": id, "function": { "name": name, "arguments": arguments } });
    let (first, second, whole) = (Some(0), Some(1), r#"{"a":1}"#);
    let dialects: [(&str, Vec<Value>, &[&str]); 9] = [
        (
            "interleaved",
            vec![
                delta(first, "x", "f", "{\"a\""),
                delta(second, "y", "g", "{"),
                delta(first, "", "", ":1}"),
                delta(second, "", "", "}"),
            ],
            &[r#"f{"a":1}"#, "g{}"],
        ),
        (
            "interleaved by id alone",
            vec![
                delta(None, "x", "f", "{\"a\""),
                delta(None, "y", "g", "{"),
                delta(None, "x", "", ":1}"),
                delta(None, "y", "", "}"),
            ],
            &[r#"f{"a":1}"#, "g{}"],
        ),
        (
            "an id for each delta",
            vec![delta(first, "x", "f", "{\"a\""), delta(first, "y", "", ":1}")],
            &[r#"f{"a":1}"#],
        ),
        (
            "an index for each delta",
            vec![delta(first, "x", "f", "{\"a\""), delta(second, "", "", ":1}")],
            &[r#"f{"a":1}"#],
        ),
        (
            "sent again whole",
            vec![delta(first, "x", "f", whole), delta(first, "x", "f", whole)],
            &[r#"f{"a":1}"#],
        ),
        (
            "braces as a stand-in",
            vec![delta(first, "x", "f", "{}"), delta(first, "", "", whole)],
            &[r#"f{"a":1}"#],
        ),
        (
            "the name echoed last",
            vec![delta(first, "x", "f", whole), delta(first, "", "f", "")],
            &[r#"f{"a":1}"#],
        ),
        (
            "one id for two calls",
            vec![delta(first, "x", "f", whole), delta(second, "x", "f", whole)],
            &[r#"f{"a":1}"#; 2],
        ),
        (
            "names alone",
            vec![delta(None, "", "get_time", ""), delta(None, "", "get_weather", "")],
            &["get_time{}", "get_weather{}"],
        ),
    ];
    let rig = Rig::start().await;
    for (dialect, deltas, expected) in dialects {
        let chunks = deltas
            .iter()
            .map(|delta| json!({ "choices": [{ "delta": { "tool_calls": [delta] } }] }).to_string());
        let completion =
            rig.step(&mut with_tools(Format::OpenAi), events(chunks.chain(["[DONE]".to_owned()]))).await;
        assert_eq!(written(&completion.calls), expected, "{dialect}");
    }
}

#[tokio::test]
async fn a_response_that_comes_only_in_its_last_event_is_read() {
    let output = json!([
        { "type": "message", "content": [{ "type": "output_text", "text": "a" }] },
        { "type": "function_call", "call_id": "x", "name": "f", "arguments": "{}" },
    ]);
    let reply = events([json!({ "type": "response.completed", "response": { "output": output } })]);
    let (text, outcome) = Rig::start().await.play(Format::Responses, reply).await;
    assert_eq!((text.as_str(), written(&outcome.unwrap().calls)), ("a", vec!["f{}".to_owned()]));
}

#[tokio::test]
async fn a_calls_signature_goes_back_to_its_model_and_gemini_3_gets_a_stand_in_for_any_other() {
    let rig = Rig::start().await;
    for (format, place) in [
        (Format::OpenAi, "/messages/1/tool_calls/0/extra_content/google/thought_signature"),
        (Format::Gemini, "/contents/1/parts/0/thoughtSignature"),
    ] {
        let mut prompt = Prompt { model: model(format, "gemini-3-pro"), ..with_tools(format) };
        let reply = Reply::stream().call("get_time", json!({})).quirk(Quirk::SignedCalls);
        rig.step(&mut prompt, reply.quirk(Quirk::NoIndex).quirk(Quirk::PlainStop).finish()).await;

        let mut signatures = Vec::new();
        for name in ["gemini-3-pro", "gemini-3-flash", "small"] {
            let request = rig.accepted(&Prompt { model: model(format, name), ..prompt.clone() }).await;
            signatures.push(
                request.body.pointer(place).map(|signature| signature.as_str().unwrap()[..3].to_owned()),
            );
        }
        assert_eq!(signatures, [Some("sig".to_owned()), Some("ski".to_owned()), None], "{format:?}");
    }
}

#[tokio::test]
async fn arguments_that_the_limit_cut_are_passed_on_as_they_are_and_go_back_as_an_object() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        for cut in [r#"{"path":"a","text":"xx"#, ""] {
            let mut prompt = with_tools(format);
            let reply = Reply::stream().raw_call("", "get_time", cut).finish_with(Stop::Length);
            let completion = rig.step(&mut prompt, reply).await;
            assert_eq!((completion.finish, completion.calls[0].arguments.as_str()), (Finish::Length, cut));
            assert_eq!(rig.accepted(&prompt).await.calls[0].arguments, "{}");
        }
    }
}

#[tokio::test]
async fn neither_a_refusal_nor_a_broken_stream_gives_calls() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        let start = Reply::stream().call("get_time", json!({}));
        let refused = rig.play(format, start.clone().finish_with(Stop::Refusal)).await.1.unwrap();
        assert_eq!((refused.finish, refused.calls), (Finish::Refusal, Vec::new()));
        assert_eq!(verdict(&rig.fail(format, start.close()).await), "transient model_connection_failed");
    }
}

#[tokio::test]
async fn a_name_that_gemini_refuses_is_changed_on_the_way_out_and_back() {
    let rig = Rig::start().await;
    rig.fake.respond_with(|request| Reply::call(&request.functions[0], json!({})));
    let (_, outcome) = rig.ask(&Prompt { functions: vec![function("3d")], ..prompt(Format::Gemini) }).await;
    assert_eq!(written(&outcome.unwrap().calls), ["3d{}"]);
}

#[tokio::test]
async fn the_part_of_a_schema_that_providers_refuse_is_told_in_words() {
    let rig = Rig::start().await;
    let parameters = json!({ "anyOf": [{ "required": ["city"] }] });
    for format in Format::ALL {
        let functions = vec![Function { parameters: parameters.clone(), ..function("f") }];
        let tools = rig.accepted(&Prompt { functions, ..prompt(format) }).await.body["tools"].to_string();
        assert!(tools.contains("Must also match") && tools.contains("city"), "{tools}");
    }
}
