use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    api::{desk::text, user_tokens::token_for},
    search::Searchable,
};

#[tokio::test]
async fn each_person_has_one_rating_of_a_turn_and_lists_find_the_bad_ones() {
    let site = Searchable::start().await;
    let api = site.api();
    let (ann, bob) =
        (token_for(api, &json!({"user": "ann"})).await, token_for(api, &json!({"user": "bob"})).await);
    let turn = ann.ask("rated", json!({"text": "Hello"})).await;
    bob.ask("unrated", json!({"text": "Hello"})).await;
    let path = &format!("conversations/rated/turns/{}/feedback", text(&turn["id"]));

    let bad = json!({"score": 0, "comment": "Too <b>short</b>"});
    let rating = ann.done(Method::POST, path, bad.clone()).await;
    assert_eq!((&rating["comment"], text(&rating["by"]["user"])), (&bad["comment"], "ann"));
    assert_eq!(ann.done(Method::POST, path, bad).await, rating, "a repeated request stores nothing");
    api.done(Method::POST, path, json!({"score": 1, "user": "reviewer"})).await;
    assert_eq!(api.each(path, "score").await, [0.0, 1.0]);
    assert_eq!(ann.each(path, "score").await, [0.0]);
    assert_eq!(api.each("conversations?feedback=negative", "id").await, ["rated"]);
    assert!(api.each("conversations?feedback=positive", "id").await.is_empty());

    assert_eq!(bob.refused(Method::POST, path, json!({"score": 1})).await, "conversation_not_found");
    assert_eq!(ann.refused(Method::POST, path, json!({"score": 1, "user": "bob"})).await, "forbidden");
    assert_eq!(ann.refused(Method::POST, path, json!({"score": 5})).await, "invalid_request");
    let missing = "conversations/rated/turns/999/feedback";
    assert_eq!(ann.refused(Method::POST, missing, json!({"score": 1})).await, "turn_not_found");

    let _search = site.service().await;
    assert_eq!(api.each("conversations?feedback=negative", "id").await, ["rated"]);
    // Another token of the same user takes the rating back.
    token_for(api, &json!({"user": "ann"})).await.done(Method::DELETE, path, json!({})).await;
    assert_eq!(api.each("conversations?feedback=positive", "id").await, ["rated"]);
    api.done(Method::DELETE, &format!("{path}?user=reviewer"), json!({})).await;
    assert_eq!(api.get("conversations/rated").await["feedback"], Value::Null);
}
