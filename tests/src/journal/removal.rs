use everturn_base::{Host, Sequence, Timestamp};
use everturn_journal::{
    Append, Journal,
    Outcome::{Committed, Removed},
};

use super::{Site, event, id, payloads, put};
use crate::support::until;

pub async fn a_reborn_stream_goes_on_with_its_offsets_and_forgets_its_keys(site: &Site) {
    let [remover, stale, empty] =
        [site.stream("app/s").await, site.stream("app/s").await, site.stream("app/s").await];
    assert!(!empty.remove("test", None).await.unwrap());
    assert_eq!(put(&stale, "k", "1").await, Committed(vec![1]));
    assert!(remover.remove("test", None).await.unwrap());
    assert!(!remover.remove("test", None).await.unwrap());
    remover.purge_removed().await.unwrap();

    assert_eq!(put(&stale, "k", "1").await, Committed(vec![3]), "no duplicate of what is gone");
    let late = Append { incarnation: Some(0), ..Append::of([event(None, "2")]) };
    assert_eq!(empty.append(late).await.unwrap(), Removed);
    let read = site.stream("app/s").await.read_page(0, 10).await.unwrap();
    assert_eq!(
        read.iter().map(|event| (event.offset, event.event_type.as_str())).collect::<Vec<_>>(),
        [(2, "stream/removed"), (3, "test")]
    );
}

pub async fn a_purge_leaves_only_the_tombstone_and_the_new_life(site: &Site) {
    let (stream, broker, namespace) =
        (site.stream("app/s").await, site.broker().await, &site.config.namespace);
    let logs =
        ["journal_0", "journal_1", "blobs", "checkpoints", "live"].map(|log| format!("{namespace}_{log}"));
    let holding = async |marker: &str| {
        let mut holders = Vec::new();
        for log in &logs {
            let messages = broker.read(log, &format!("{namespace}.>"), Sequence::FIRST, 1000).await.unwrap();
            let holds =
                messages.iter().any(|message| String::from_utf8_lossy(&message.payload).contains(marker));
            holders.extend(holds.then_some(log));
        }
        holders.len()
    };
    for (request, marker) in [(1, "first-life"), (3, "second-life"), (5, "third-life")] {
        assert!(matches!(put(&stream, "k", &format!("{marker:?}")).await, Committed(_)));
        stream.put_blob(&marker.into()).await.unwrap();
        stream.save_checkpoint(marker, 1, request - 1, &marker).await.unwrap();
        stream.live(request, 1).publish(&everturn_journal::Frame { at: 0, text: marker.to_owned() }).await;
        until("four copies", async || (holding(marker).await == 4).then_some(())).await;
        if request < 5 {
            stream.remove("test", None).await.unwrap();
        }
    }
    site.stream("app/s").await.purge_removed().await.unwrap();
    until("no copy", async || {
        (holding("first-life").await + holding("second-life").await == 0).then_some(())
    })
    .await;
    assert!(holding("third-life").await >= 3, "only its checkpoint may go");
    assert_eq!(payloads(&site.stream("app/s").await).await, [r#""third-life""#]);
}

pub async fn the_brokers_order_says_whether_an_event_came_before_a_removal(site: &Site) {
    // The remover's clock is far ahead of the other process's, or far behind.
    for (name, year_ahead) in [("ahead", true), ("behind", false)] {
        let skew = if year_ahead { Timestamp::NEVER } else { Timestamp::default() };
        let broker = site.broker().await;
        let opening = || Journal::open(Host::simulated(1, skew), broker.clone(), &site.config);
        let remover = everturn_processor::retry_while_unavailable(opening).await.unwrap();
        let journal = site.process().await;
        let (source, target) = (journal.stream(&id(&format!("app/{name}"))), id(&format!("app/to-{name}")));
        assert_eq!(put(&journal.stream(&target), "k", "0").await, Committed(vec![1]));
        assert_eq!(put(&source, "before", "0").await, Committed(vec![1]));
        assert!(remover.stream(&target).remove("test", None).await.unwrap());
        assert_eq!(put(&source, "after", "0").await, Committed(vec![2]));

        let target = journal.stream(&target);
        let incarnation = target.refresh().await.unwrap().incarnation;
        assert!(target.was_removed_after(incarnation, &source, 1).await.unwrap(), "{name}");
        assert!(!target.was_removed_after(incarnation, &source, 2).await.unwrap(), "{name}");
    }
}
