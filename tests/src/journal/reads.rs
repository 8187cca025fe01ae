use super::first_offsets;
use everturn_base::{Author, Reducer, Sequence, StreamId};
use everturn_contracts::turns::OpenTurns;
use everturn_journal::Selection;
use everturn_journal::{Append, Error, Folded, NewEvent, Outcome::Committed, Streams, TAIL_WORTH_SAVING};
use futures::{StreamExt, TryStreamExt};

use super::{Site, event, id, payloads, put};

pub async fn reading_starts_after_any_offset(site: &Site) {
    let (writer, mut next) = (site.stream("app/s").await, 1..);
    for size in (0..50).map(|commit| 1 + commit % 3) {
        let events: Vec<_> = next.by_ref().take(size).map(|n: u64| event(None, &n.to_string())).collect();
        assert!(matches!(writer.append(Append::of(events)).await.unwrap(), Committed(_)));
    }
    let reader = site.stream("app/s").await;
    for after in (0..102).chain([u64::MAX]) {
        let read = reader.read_page(after, 4).await.unwrap();
        let expected: Vec<_> = (1..=99).filter(|n| *n > after).take(4).map(|n| (n, n.to_string())).collect();
        assert_eq!(
            read.iter().map(|event| (event.offset, event.payload.json().to_owned())).collect::<Vec<_>>(),
            expected
        );
    }
}

pub async fn following_has_no_gap_between_history_and_live(site: &Site) {
    let (writer, mut followers) = (site.stream("app/s").await, Vec::new());
    for n in 0..200 {
        if n % 40 == 0 {
            let offsets = site
                .stream("app/s")
                .await
                .follow(n / 2)
                .map_ok(|event| event.offset)
                .take(200 - n as usize / 2);
            followers.push((n / 2, tokio::spawn(offsets.try_collect::<Vec<_>>())));
        }
        assert_eq!(put(&writer, &n.to_string(), "0").await, Committed(vec![n + 1]));
    }
    for (after, follower) in followers {
        assert_eq!(follower.await.unwrap().unwrap(), (after + 1..=200).collect::<Vec<_>>());
    }
}

pub async fn a_commit_too_large_for_one_message_reads_back_whole(site: &Site) {
    let (writer, reader) = (site.stream("app/s").await, site.stream("app/s").await);
    let mut following = reader.follow(0).boxed();
    let sent: Vec<_> = (0..1000).map(|n| format!("{:?}", n.to_string().repeat(700))).collect();
    let writing = async {
        assert!(matches!(
            writer.append(Append::of(sent.iter().map(|json| event(None, json)))).await.unwrap(),
            Committed(_)
        ));
    };
    let ((), first) = tokio::join!(writing, following.next());
    assert_eq!(first.unwrap().unwrap().payload.json(), sent[0]);
    assert_eq!(payloads(&site.stream("app/s").await).await, sent);

    let bytes = vec![7; 600_000].into();
    let blob = writer.put_blob(&bytes).await.unwrap();
    assert_eq!(
        (writer.put_blob(&bytes).await.unwrap(), reader.blob(&blob).await.unwrap()),
        (blob.clone(), Some(bytes))
    );
    assert_eq!(site.stream("app/other").await.blob(&blob).await.unwrap(), None);
}

pub async fn odd_names_neither_collide_nor_match_each_other(site: &Site) {
    let (longest, journal) = ("日".repeat(85), site.process().await);
    let names = [
        "a", "A", "a.b", "a=2Eb", "a/b", "a%2Fb", "*", ">", "a.>", ".", "=", " ", "a b", "é", "e\u{301}",
        "$JS.API", &longest,
    ];
    let mut ids: Vec<_> = names.iter().map(|name| StreamId::new("default", ["app", name]).unwrap()).collect();
    ids.extend([
        id("app/a/b"),
        id("app/=/a"),
        StreamId::new(&longest, ["app", &longest, &longest, &longest[..249]]).unwrap(),
    ]);
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(put(&journal.stream(id), "k", &n.to_string()).await, Committed(vec![1]), "{id}");
    }
    let other = site.process().await;
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(payloads(&other.stream(id)).await, [n.to_string()]);
        other.stream(id).save_checkpoint("name", 1, 0, &n).await.unwrap();
    }
    assert_eq!(other.list("default", "app", None, 100).await.unwrap().items.len(), ids.len() - 1);
}

pub async fn a_checkpoint_is_whole_or_missing(site: &Site) {
    let stream = site.stream("app/s").await;
    for bytes in [1_500_000, 2 * 256 * 1024 - 2, 0] {
        let state = "x".repeat(bytes);
        stream.save_checkpoint("state", 1, 0, &state).await.unwrap();
        assert_eq!(stream.load_checkpoint("state", 1).await.unwrap(), Some(state));
    }
    assert_eq!(stream.load_checkpoint::<String>("state", 2).await.unwrap(), None);
    assert_eq!(stream.load_checkpoint::<u64>("state", 1).await.unwrap(), None);
}

pub async fn a_view_is_saved_when_its_stream_leaves_memory(site: &Site) {
    let (stream, count) = (site.stream("app/s").await, TAIL_WORTH_SAVING);
    for n in 0..count {
        assert_eq!(put(&stream, &n.to_string(), "0").await, Committed(vec![n + 1]));
        stream.view::<OpenTurns>("turns").await.unwrap();
    }
    let saved = async || {
        let saved = site.stream("app/s").await.load_checkpoint("turns", OpenTurns::VERSION).await.unwrap();
        saved.map(|saved: Folded<OpenTurns>| saved.offset)
    };
    assert_eq!(saved().await, None, "nothing is saved on a turn's path");
    stream.release().await;
    assert_eq!(saved().await, Some(count));
}

pub async fn a_gap_is_refused_loudly_and_found_by_verify(site: &Site) {
    let stream = site.stream("app/s").await;
    for key in ["a", "b", "c"] {
        assert!(matches!(put(&stream, key, "0").await, Committed(_)));
    }
    let (layout, namespace) = (stream.journal().layout(), &site.config.namespace);
    let shard = format!("{namespace}_journal_{}", layout.shard_of(layout.partition_of(stream.id())));
    site.broker().await.purge(&shard, &format!("{namespace}.j.>"), Some(Sequence::new(2))).await.unwrap();

    // A replica that has not applied the purge yet still has the whole stream.
    crate::support::until("the gap to show", async || {
        let reader = site.stream("app/s").await;
        let flaws = reader.journal().verify().await.unwrap().flaws;
        let is_refused =
            matches!(reader.read(0, 10).await, Err(Error::Damaged(why)) if why.contains("after offset 0"));
        (is_refused
            && matches!(&flaws[..], [flaw] if flaw.offset == 2 && flaw.problem == "it follows offset 0"))
        .then_some(())
    })
    .await;
}

pub async fn verify_finds_a_second_settlement_and_a_start_after_the_first(site: &Site) {
    let stream = site.stream("app/s").await;
    let of_processor = |name: &str| NewEvent {
        event_type: format!("job-{name}"),
        author: Author::Processor("test".to_owned()),
        ..event(None, r#"{"request":1}"#)
    };
    let events = ["requested", "started", "settled", "settled", "started", "requested"].map(of_processor);
    assert!(matches!(stream.append(Append::of(events)).await.unwrap(), Committed(_)));
    let report = stream.journal().verify().await.unwrap();
    assert_eq!(report.flaws.iter().map(|flaw| flaw.offset).collect::<Vec<_>>(), [4, 5]);
    assert_eq!((report.settled_obligations, report.open_obligations), (1, 1));
}

pub async fn a_feed_brings_every_commit_in_order(site: &Site) {
    let (journal, stream) = (site.process().await, site.stream("app/s").await);
    let partition = journal.layout().partition_of(stream.id());
    let offsets = async || {
        let shard = journal.layout().shard_of(partition);
        let feed = journal.feed(shard, &[partition], &[Selection::all_of(Streams::All)], Sequence::ZERO);
        first_offsets(feed).take(200).collect::<Vec<_>>().await
    };
    // More commits, and more bytes, than one pull brings.
    let large = format!("\"{}\"", "x".repeat(400_000));
    let writing = async {
        for number in 0..200 {
            let _committed = put(&stream, &number.to_string(), if number < 15 { &large } else { "0" }).await;
        }
    };
    let (live, ()) = tokio::join!(offsets(), writing);
    for fed in [live, offsets().await] {
        assert_eq!(fed, Vec::from_iter(1..=200));
    }
}
