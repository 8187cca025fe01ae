//! What a domain is sent of another domain's work.

use std::time::Duration;

use everturn_base::StreamId;
use everturn_journal::{Selection, Streams};
use everturn_processor::Mode::Active;
use everturn_simulation::{
    cluster::Cluster,
    workload::{Ask, Wide, Wish},
};
use everturn_testkit::with_virtual_time;
use tokio::time::sleep;

/// Returns how many commits of a payment go to another domain. A second ask may come while it is under way.
async fn commits_for_others(is_interrupted: bool) -> usize {
    let mut cluster = Cluster::new(1, 1).await;
    cluster.start_plain::<Wide>(Active);
    let ask = async |ask| {
        cluster.ask(StreamId::parse("default", "app/0").unwrap(), ask, true).await;
        sleep(Duration::from_secs(1)).await;
    };
    ask(Ask { id: 1, wish: Wish::Pay, millis: 1400, is_new: false }).await;
    if is_interrupted {
        // A `NewAsk` has no route, so every domain is sent it.
        ask(Ask { id: 2, wish: Wish::Remind, millis: 1_000_000, is_new: true }).await;
    }
    sleep(Duration::from_secs(5)).await;
    let others = Selection { addressed_to: Some("other".to_owned()), ..Selection::all_of(Streams::All) };
    cluster.journal.count_after(0, &others, Default::default(), 100).await.unwrap()
}

#[test]
fn a_settlement_reaches_other_domains_only_if_they_were_sent_something_since_its_request() {
    assert_eq!(
        [false, true].map(|is_interrupted| with_virtual_time(commits_for_others(is_interrupted))),
        [0, 2]
    );
}
