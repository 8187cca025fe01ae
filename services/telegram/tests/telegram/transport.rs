//! These tests cover responses that a proxy or a broken server gives in Telegram's place.

use everturn_http::{Body, Response, StatusCode, header};
use everturn_sdk::testkit::simulate;
use serde_json::json;

use crate::world::{MINUTE, SECOND, SEND, World, with};

fn endless() -> Response<Body> {
    Response::new(StatusCode::OK, Body::from_stream(futures::stream::repeat(Ok(vec![b' '; 1 << 16].into()))))
}

#[test]
fn a_reply_waits_until_the_date_in_retry_after() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let mut refusal = Response::new(StatusCode::TOO_MANY_REQUESTS, "");
        refusal.headers.insert(header::DATE, "Fri, 01 May 2026 10:00:00 GMT".parse().unwrap());
        refusal.headers.insert(header::RETRY_AFTER, "Fri, 01 May 2026 10:05:00 GMT".parse().unwrap());
        world.intercepts.lock().push((SEND, refusal));
        world.exchange("hello").await;
        sim.advance(5 * MINUTE - 10 * SECOND).await;
        assert!(world.posted().is_empty());
        sim.advance(MINUTE).await;
        assert_eq!(world.posted(), ["hello"]);
    });
}

#[test]
fn a_reply_is_sent_again_after_an_endless_or_unreadable_success() {
    for response in [endless, || Response::new(StatusCode::OK, "<html>")] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.intercepts.lock().push((SEND, response()));
            world.exchange("hello").await;
            sim.advance(10 * SECOND).await;
            assert!(world.intercepts.lock().is_empty());
            assert_eq!(world.posted(), ["hello"]);
        });
    }
}

#[test]
fn an_endless_file_becomes_a_note() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.intercepts.lock().push(("endless", endless()));
        let document = world.telegram.upload("endless", "a");
        world.deliver(&with(world.ann_says("read this"), json!({"document": document}))).await;
        let message = world.messages(&world.chat).await.remove(0);
        assert!(message.text.contains("larger than") && message.files.is_empty(), "{}", message.text);
    });
}
