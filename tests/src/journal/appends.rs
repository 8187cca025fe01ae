use std::time::Duration;

use everturn_journal::{
    Append, Config, Epoch, Error, Fence, Lease, LeaseState,
    Outcome::{Committed, Conflict, Duplicate, Fenced, Moved},
};
use futures::future::join_all;

use super::{Site, event, id, payloads, put};

pub async fn keys_give_typed_outcomes_to_any_process(site: &Site) {
    let (one, other) = (site.stream("app/s").await, site.stream("app/s").await);
    other.refresh().await.unwrap();
    assert_eq!(put(&one, "k", r#"{"a":1,"b":2}"#).await, Committed(vec![1]));
    assert_eq!(put(&other, "k", r#"{ "b": 2, "a": 1 }"#).await, Duplicate(vec![1]));

    let clashing = Append::of([event(Some("new"), "1"), event(Some("k"), "2")]);
    let Conflict { index: 1, winner } = other.append(clashing).await.unwrap() else { panic!("no conflict") };
    assert_eq!((winner.offset, winner.payload.json()), (1, r#"{"a":1,"b":2}"#));

    let partly_new = [
        event(Some("new"), "3"),
        event(Some("k"), r#"{"a":1,"b":2}"#),
        event(Some("new"), "3"),
        event(None, "3"),
    ];
    assert_eq!(one.append(Append::of(partly_new)).await.unwrap(), Committed(vec![2, 1, 2, 3]));
    assert_eq!(payloads(&other).await.len(), 3);
}

pub async fn expect_offset_guards_a_decision_and_spares_its_repeat(site: &Site) {
    let (one, other) = (site.stream("app/s").await, site.stream("app/s").await);
    let at = |offset, key| Append { expect_offset: Some(offset), ..Append::of([event(Some(key), "1")]) };
    other.refresh().await.unwrap();
    assert_eq!(one.append(at(0, "a")).await.unwrap(), Committed(vec![1]));
    assert_eq!(
        other.append(at(1, "b")).await.unwrap(),
        Committed(vec![2]),
        "a stale handle catches up first"
    );
    assert_eq!(one.append(at(1, "c")).await.unwrap(), Moved { head: 2 });
    assert_eq!(one.append(at(0, "a")).await.unwrap(), Duplicate(vec![1]));
}

pub async fn appends_that_share_a_commit_are_judged_one_by_one(site: &Site) {
    let stream = site.stream("app/s").await;
    let outcomes = join_all((0..60).map(|n| {
        let (stream, key, body) = (&stream, (n % 20).to_string(), (n / 40).to_string());
        async move { put(stream, &key, &body).await }
    }));
    for (n, outcome) in (0..).zip(outcomes.await) {
        match n {
            0..20 => assert_eq!(outcome, Committed(vec![n + 1])),
            20..40 => assert_eq!(outcome, Duplicate(vec![n - 19])),
            _ => assert!(matches!(outcome, Conflict { winner, .. } if winner.offset == n - 39)),
        }
    }
    assert!(stream.journal().verify().await.unwrap().commits < 20);
}

pub async fn racing_processes_store_each_key_once(site: &Site) {
    let streams = join_all((0..4).map(|_| site.stream("app/s"))).await;
    let race = async |stream| {
        let mut won = 0;
        for n in 0..50 {
            won += usize::from(matches!(put(stream, &n.to_string(), &n.to_string()).await, Committed(_)));
        }
        won
    };
    assert_eq!(join_all(streams.iter().map(race)).await.iter().sum::<usize>(), 50);
    assert_eq!(payloads(&streams[0]).await, (0..50).map(|n| n.to_string()).collect::<Vec<_>>());
}

pub async fn a_lower_epoch_is_fenced_for_good(site: &Site) {
    let (former, successor) = (site.stream("app/s").await, site.stream("app/s").await);
    let lease = everturn_base::Signal::new(LeaseState::Until(
        tokio::time::Instant::now() + Duration::from_secs(3600),
    ));
    let under = |domain: &str, era, revision| {
        let fence = Fence {
            domain: domain.to_owned(),
            epoch: Epoch { era, revision },
            lease: Lease::new(lease.clone()),
        };
        Append { fence: Some(fence), ..Append::of([event(None, "1")]) }
    };
    assert_eq!(former.append(under("agent", 1, 5)).await.unwrap(), Committed(vec![1]));
    assert_eq!(successor.append(under("agent", 1, 6)).await.unwrap(), Committed(vec![2]));
    assert_eq!(put(&successor, "a fact carries the epochs on", "1").await, Committed(vec![3]));
    assert_eq!(former.append(under("agent", 1, 5)).await.unwrap(), Fenced);
    assert_eq!(former.append(under("tools", 1, 1)).await.unwrap(), Committed(vec![4]));
    assert_eq!(former.append(under("agent", 2, 1)).await.unwrap(), Committed(vec![5]));
    assert!(former.remove("test", None).await.unwrap());
    assert_eq!(site.stream("app/s").await.append(under("agent", 1, 6)).await.unwrap(), Fenced);
}

pub async fn a_bad_append_is_refused_whole(site: &Site) {
    let (stream, good) = (site.stream("app/s").await, event(Some("k"), "1"));
    let typed = |name: &str| everturn_journal::NewEvent { event_type: name.to_owned(), ..event(None, "1") };
    for (events, field) in [
        (vec![], "events"),
        (vec![event(None, "1"); 1001], "events"),
        (vec![good.clone(), typed("a\nb")], "events[1].type"),
        (vec![good.clone(), typed("stream/removed")], "events[1].type"),
        (vec![good.clone(), event(Some(""), "1")], "events[1].idempotency_key"),
        (vec![good.clone(), event(Some("k"), "2")], "events[1].idempotency_key"),
    ] {
        assert!(
            matches!(stream.append(Append::of(events)).await, Err(Error::Invalid(invalid)) if invalid.field == field),
            "{field}"
        );
    }
    assert!(payloads(&stream).await.is_empty());
}

pub async fn keys_outlast_the_index_and_its_loss(site: &Site) {
    let writers = [site.stream("app/s").await, site.stream("app/s").await];
    for batch in 0..12 {
        let events = (1..=500).map(|n| event(Some(&(batch * 500 + n).to_string()), "0"));
        assert!(matches!(writers[batch % 2].append(Append::of(events)).await.unwrap(), Committed(_)));
    }
    writers[1].clone().release().await;
    let check = async |stream: &everturn_journal::Stream| {
        for offset in [1, 499, 1024, 2048, 4321, 6000] {
            assert_eq!(put(stream, &offset.to_string(), "0").await, Duplicate(vec![offset]));
            assert!(
                matches!(put(stream, &offset.to_string(), "1").await, Conflict { winner, .. } if winner.offset == offset)
            );
        }
    };
    check(&site.stream("app/s").await).await;

    let loaded = site.stream("app/s").await;
    loaded.refresh().await.unwrap();
    loaded.purge_checkpoints().await.unwrap();
    check(&loaded).await;
    check(&writers[0]).await;
    assert_eq!(put(&writers[0], "6001", "0").await, Committed(vec![6001]));
}

pub async fn a_few_large_commits_without_keys_get_a_saved_index(site: &Site) {
    let stream = site.stream("app/s").await;
    assert!(matches!(stream.append(Append::of(vec![event(None, "0"); 100])).await.unwrap(), Committed(_)));
    stream.release().await;
    let saved =
        site.broker().await.last(&format!("{}_checkpoints", site.config.namespace), ">").await.unwrap();
    assert!(saved.is_some_and(|saved| saved.subject.ends_with(".index")));
}

pub async fn a_full_shard_keeps_a_reserve(site: &Site) {
    let config = Config { storage_bytes: Some(8 << 20), ..site.config.clone() };
    let stream = site.open(site.broker().await, &config).await.unwrap().stream(&id("app/s"));
    let (json, mut admitted) = (format!("{:?}", "x".repeat(50_000)), 0);
    while stream.check_room(json.len()).await.is_ok() {
        admitted += 1;
        assert_eq!(put(&stream, &admitted.to_string(), &json).await, Committed(vec![admitted]));
    }
    assert_eq!(
        (admitted, stream.check_room(json.len()).await),
        (46, Err(Error::Full)),
        "90% of a shard of 2.6 MB"
    );
    let mut reserved = 0;
    let refusal = loop {
        match stream.append(Append::of([event(None, &json)])).await {
            Ok(_) => reserved += 1,
            Err(error) => break error,
        }
    };
    assert_eq!((reserved, refusal), (3, Error::Full), "96% of it");
    assert_eq!(payloads(&stream).await.len(), 49, "nothing was dropped to make room");

    let grown = site.stream("app/s").await;
    assert_eq!(
        (grown.check_room(json.len()).await, put(&grown, "more", &json).await),
        (Ok(()), Committed(vec![50]))
    );
}

pub async fn a_process_that_disagrees_about_the_layout_is_refused(site: &Site) {
    let journal = site.process().await;
    let open =
        async |config: Config| site.open(site.broker().await, &config).await.map(|journal| journal.layout());
    assert_eq!(
        open(Config { partitions: None, shards: None, ..site.config.clone() }).await,
        Ok(journal.layout())
    );
    let refusal = open(Config { partitions: Some(16), ..site.config.clone() }).await.unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "this journal has 8 partitions, not 16: only a restore into a new namespace can change that"
    );

    let record = journal.bucket().get("layout").await.unwrap();
    let newer = br#"{"format":99,"era":1,"partitions":8,"shards":2}"#;
    journal.bucket().put("layout", newer.to_vec(), record.revision).await.unwrap();
    assert!(matches!(open(site.config.clone()).await, Err(Error::TooNew(why)) if why.contains("format 99")));
}
