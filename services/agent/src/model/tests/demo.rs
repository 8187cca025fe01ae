use super::*;

async fn words(messages: Vec<Message>) -> Vec<String> {
    let prompt = Prompt { model: ModelName::Demo, messages, ..prompt(Format::OpenAi) };
    let mut heard = Heard::default();
    let outcome = Client::new().unwrap().stream(None, &prompt, &mut heard).await;
    assert_eq!(outcome, plain(Finish::Stop, None));
    heard.deltas
}

#[tokio::test(start_paused = true)]
async fn the_demo_says_what_it_is_and_what_it_heard() {
    let reply = words(vec![user("one"), assistant("a"), user("two"), user("Who are\nyou?")]).await.concat();
    for part in
        ["built-in demo model, not a real one", "\"Who are you?\"", "2 earlier messages", "EVERTURN_MODEL"]
    {
        assert!(reply.contains(part), "{part} is not in: {reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_demo_streams_forty_to_sixty_words_whatever_it_is_told() {
    for text in [String::new(), "hi".to_owned(), "a ".repeat(10_000), format!("x{}", "日".repeat(10_000))] {
        let words = words(vec![user(&text)]).await;
        assert!((40..=60).contains(&words.len()), "{words:?}");
        assert!(words.concat().len() < 500, "{words:?}");
    }
}

async fn hear(prompt: Prompt) -> (String, Vec<AskedCall>) {
    let mut heard = Heard::default();
    let outcome =
        Client::new().unwrap().stream(None, &Prompt { model: ModelName::Demo, ..prompt }, &mut heard).await;
    (heard.deltas.concat(), outcome.unwrap().calls)
}

#[tokio::test(start_paused = true)]
async fn the_demo_calls_the_tool_that_it_is_told_to_and_quotes_the_result() {
    let mut prompt = with_tools(Format::OpenAi);
    for unclear in ["hi", "call get_rich {}", "call"] {
        let (text, calls) = hear(Prompt { messages: vec![user(unclear)], ..prompt.clone() }).await;
        assert!(text.ends_with("call get_weather {}") && calls.is_empty(), "{text}");
    }

    prompt.messages = vec![user("call get_time {\"city\": \"Oslo\"}\n")];
    let call = hear(prompt.clone()).await.1.pop().unwrap();
    assert_eq!((call.name.as_str(), call.arguments.as_str()), ("get_time", r#"{"city": "Oslo"}"#));

    let exchanges = vec![ToolExchange::new(call, "noon")];
    prompt.messages.push(Message::Assistant(AssistantMessage { exchanges, ..AssistantMessage::default() }));
    assert_eq!(hear(prompt).await, ("The tool get_time answered: \"noon\".".to_owned(), Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn the_demos_summary_is_a_short_excerpt_and_calls_nothing() {
    let (text, calls) = hear(Prompt {
        instructions: Some("Summarise this.".to_owned()),
        messages: vec![user(&"word ".repeat(1000)), user("call get_time {}")],
        ..with_tools(Format::OpenAi)
    })
    .await;
    assert!(text.contains("word word") && text.len() < 200 && calls.is_empty(), "{text}");
}
