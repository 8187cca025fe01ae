use std::collections::BTreeSet;

use everturn_broker::Write;
use futures::StreamExt;

use super::Site;
use crate::support::brokers::Brokers;

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_has_caught_up_has_shown_every_key_however_often_it_is_rewritten() {
    let brokers = Brokers::single().await;
    let site = Site::new(Some(&brokers), "test");
    let (bucket, writer) = (site.process().await.bucket(), site.broker().await);
    let keys = BTreeSet::from(["busy.a", "busy.b", "busy.c"].map(str::to_owned));
    let writes: Vec<_> = (keys.iter())
        .map(|key| Write { subject: bucket.subject(key), payload: "value".into(), ..Write::default() })
        .collect();
    let write_all =
        async move || futures::future::join_all(writes.iter().map(|write| writer.write(write.clone()))).await;
    while !write_all().await.iter().all(Result::is_ok) {}

    let rewriting = async {
        loop {
            write_all().await;
        }
    };
    let listing = async {
        for _ in 0..300 {
            let (mut watch, mut shown) = (bucket.watch(&["busy.*".to_owned()]), BTreeSet::new());
            while let Some(Some(entry)) = watch.next().await {
                shown.insert(entry.key);
            }
            assert_eq!(shown, keys);
        }
    };
    tokio::select! {
        () = rewriting => {}
        () = listing => {}
    }
}
