use super::*;

async fn words(messages: Vec<Message>) -> Vec<String> {
    let providers = Providers::new(&ProviderSettings::default()).unwrap();
    let prompt = Prompt { model: ModelName::Demo, messages, ..prompt(Format::OpenAi) };
    let mut heard = Heard::default();
    let outcome = providers.stream(&prompt, &mut heard).await;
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
