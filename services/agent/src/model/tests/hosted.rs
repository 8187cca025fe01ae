use everturn_contracts::model::HostedTool;
use everturn_fakes::HostedTool::{CodeExecution, WebSearch};

use super::*;

const HOSTING: [Format; 3] = [Format::Responses, Format::Anthropic, Format::Gemini];

fn hosting(format: Format) -> Prompt {
    Prompt { hosted_tools: vec![HostedTool::WebSearch, HostedTool::CodeExecution], ..prompt(format) }
}

async fn hear(rig: &Rig, prompt: &Prompt, reply: Reply) -> (Vec<Hosted>, Outcome) {
    rig.fake.script(reply);
    let mut heard = Heard::default();
    let outcome = rig.stream(prompt, &mut heard).await;
    (heard.hosted, outcome)
}

#[tokio::test]
async fn hosted_calls_are_reported_and_never_handed_over_even_if_none_was_offered() {
    let rig = Rig::start().await;
    let reply = Reply::stream().begin_hosted(WebSearch, "QUERY").end_hosted(Ok("PAGE"));
    let reply = reply.begin_hosted(CodeExecution, "CODE").end_hosted(Err("FAULT")).delta("Done.").finish();
    for format in HOSTING {
        for prompt in [hosting(format), prompt(format)] {
            let (news, outcome) = hear(&rig, &prompt, reply.clone()).await;
            assert_eq!(outcome.unwrap().calls, []);
            let [
                Hosted::Begun { id: search, tool, input, .. },
                Hosted::Ended { id: searched, result: Ok(found) },
                Hosted::Begun { id: run, .. },
                Hosted::Ended { id: ran, result: Err(fault) },
            ] = &news[..]
            else {
                panic!("{format:?}: {news:?}")
            };
            assert!(search == searched && run == ran && search != run && tool == "web_search", "{news:?}");
            assert!(input.to_string().contains("QUERY") && found.contains("PAGE") && fault.contains("FAULT"));
            let offered = rig.fake.requests().pop().unwrap().body["tools"].as_array().map_or(0, Vec::len);
            assert_eq!(offered, prompt.hosted_tools.len());
        }
    }
}

#[tokio::test]
async fn a_hosted_call_is_reported_while_it_runs() {
    let rig = Rig::start().await;
    for format in HOSTING {
        let mut heard = Heard::default();
        rig.fake.script(Reply::stream().begin_hosted(WebSearch, "q").wait(&heard.gate).cut());
        rig.stream(&hosting(format), &mut heard).await.unwrap_err();
        assert!(matches!(heard.hosted[..], [Hosted::Begun { .. }]), "{:?}", heard.hosted);
    }
}

#[tokio::test]
async fn only_the_hosted_calls_that_ended_go_back() {
    let rig = Rig::start().await;
    for format in HOSTING {
        let mut prompt = hosting(format);
        let reply = Reply::stream().begin_hosted(WebSearch, "ENDED").end_hosted(Ok("page"));
        let reply = reply.thought("more").begin_hosted(WebSearch, "DANGLING").finish_with(Stop::Paused);
        let finish = rig.step(&mut prompt, reply).await.finish;
        assert_eq!(finish == Finish::Paused, format == Format::Anthropic);
        prompt.messages.push(user("and now?"));
        let body = rig.accepted(&prompt).await.body.to_string();
        assert!(body.contains("ENDED") && !body.contains("DANGLING"), "{body}");
    }
}

#[tokio::test]
async fn a_search_that_gemini_shows_only_as_grounding_is_reported() {
    let grounding = json!({ "webSearchQueries": ["q"], "groundingChunks": [{ "web": { "uri": "PAGE" } }] });
    let reply =
        events([json!({ "candidates": [{ "groundingMetadata": grounding, "finishReason": "STOP" }] })]);
    let (news, _) = hear(&Rig::start().await, &hosting(Format::Gemini), reply).await;
    assert!(
        matches!(&news[..], [Hosted::Begun { .. }, Hosted::Ended { result: Ok(found), .. }] if found.contains("PAGE"))
    );
}

#[tokio::test]
async fn a_response_whose_connection_dropped_is_read_back() {
    let (rig, prompt) = (Rig::start().await, hosting(Format::Responses));
    let endpoint = rig.endpoint(&prompt.model).unwrap();
    let begun = Reply::stream().begin_hosted(CodeExecution, "1 + 1");
    for (reply, expected) in [
        (begun.clone().end_hosted_unseen(Ok("2")), r#"Some(Ok("[{\"type\":\"logs\",\"logs\":\"2\"}]"))"#),
        (begun, "transient model_unavailable"),
    ] {
        let (news, _) = hear(&rig, &prompt, reply.cut()).await;
        let [Hosted::Begun { id, response: Some(response), .. }] = &news[..] else { panic!("{news:?}") };
        let read = rig.client.read_back(&endpoint, response, id).await;
        assert_eq!(read.map_or_else(|error| verdict(&error), |result| format!("{result:?}")), expected);
    }
    assert_eq!(rig.client.read_back(&endpoint, "../gone?", "id").await, Ok(None));
}

#[tokio::test]
async fn openai_is_asked_to_keep_nothing_without_hosted_tools() {
    let body = Rig::start().await.accepted(&with_tools(Format::Responses)).await.body;
    assert_eq!((&body["store"], &body["background"]), (&json!(false), &Value::Null));
}

#[tokio::test]
async fn chat_completions_refuses_hosted_tools_and_says_what_to_use() {
    let rig = Rig::start().await;
    let error = rig.ask(&hosting(Format::OpenAi)).await.1.unwrap_err();
    assert_eq!(verdict(&error), "permanent hosted_tools_unsupported");
    assert!(error.to_string().contains("openai-responses/") && rig.fake.requests().is_empty(), "{error}");
}

#[tokio::test]
async fn a_call_that_anthropic_defers_is_sent_back_and_ends_in_the_next_reply() {
    let (rig, mut prompt) = (Rig::start().await, hosting(Format::Anthropic));
    let paused = Reply::stream().begin_hosted(WebSearch, "rain").finish_with(Stop::Paused);
    let [id] = &rig.step(&mut prompt, paused).await.deferred[..] else { panic!("not one deferred call") };

    // A call that cannot go on, because the user has spoken since, is left out.
    let interrupted =
        Prompt { messages: [prompt.messages.clone(), vec![user("stop")]].concat(), ..prompt.clone() };
    assert!(!rig.accepted(&interrupted).await.body.to_string().contains(id));

    let (news, _) = hear(&rig, &prompt, Reply::text("It rains.")).await;
    assert!(matches!(&news[..], [Hosted::Ended { id: ended, .. }] if ended == id), "{news:?}");
    assert!(rig.step(&mut prompt, Reply::text("It rains.")).await.deferred.is_empty());
    prompt.messages.push(user("thanks"));
    assert_eq!(rig.accepted(&prompt).await.body["messages"].to_string().matches(id).count(), 2);
}
