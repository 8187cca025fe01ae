use everturn_journal::{
    Append,
    Outcome::{Committed, Removed},
};

use super::{Site, event, payloads, put};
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
            let messages = broker.read(log, &format!("{namespace}.>"), 1, 1000).await.unwrap();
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
