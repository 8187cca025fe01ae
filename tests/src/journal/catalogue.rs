use std::{sync::Arc, time::Duration};

use everturn_base::Host;
use everturn_broker::Write;
use everturn_journal::{Journal, Outcome::Committed};
use everturn_testkit::{Interference, Link};
use futures::future::BoxFuture;

use super::{Site, id, put};

async fn names(journal: &Journal, kind: &str, page: usize) -> Vec<String> {
    let (mut names, mut cursor) = (Vec::new(), None);
    loop {
        let listing = journal.list("default", kind, cursor.as_deref(), page).await.unwrap();
        assert!(listing.items.len() == page || listing.next.is_none());
        names.extend(listing.items.iter().map(|item| item.stream.name().to_owned()));
        let Some(next) = listing.next else { return names };
        cursor = Some(next);
    }
}

async fn touch(journal: &Journal, path: &str, key: &str) {
    assert!(matches!(put(&journal.stream(&id(path)), key, "0").await, Committed(_)));
}

pub async fn streams_are_listed_by_latest_activity_in_pages(site: &Site) {
    let (writer, lister) = (site.process().await, site.process().await);
    assert!(names(&lister, "app", 5).await.is_empty());
    for n in 0..300 {
        touch(&writer, &format!("{}/{n}", if n % 100 == 1 { "rare" } else { "app" }), "first").await;
    }
    assert_eq!(names(&lister, "rare", 2).await, ["201", "101", "1"]);

    touch(&writer, "app/0", "again").await;
    writer.stream(&id("app/2")).remove("test", None).await.unwrap();
    let expected: Vec<_> =
        [0].into_iter().chain((3..300).rev().filter(|n| n % 100 != 1)).map(|n| n.to_string()).collect();
    let (one, other) = tokio::join!(names(&lister, "app", 7), names(&writer, "app", 1000));
    assert_eq!((one, other), (expected.clone(), expected));
    assert!(lister.list("other", "app", None, 5).await.unwrap().items.is_empty());
    assert_eq!(
        lister.list("default", "app", Some("x"), 5).await.unwrap_err().to_string(),
        "cursor: is not one that this list gave"
    );
}

pub async fn the_catalogue_skips_nonsense_and_is_rebuilt(site: &Site) {
    let (journal, broker, namespace) = (site.process().await, site.broker().await, &site.config.namespace);
    touch(&journal, "app/a", "k").await;
    assert_eq!(names(&journal, "app", 5).await, ["a"]);
    for subject in
        ["w.j.0.app.=.default.junk", "w.j.1.too-short", "c.0.app.=.default.junk", "c.1.app.=.default.=ZZ"]
    {
        broker
            .write(Write {
                subject: format!("{namespace}.{subject}"),
                payload: "junk".into(),
                ..Write::default()
            })
            .await
            .unwrap();
    }
    touch(&journal, "app/b", "k").await;
    assert_eq!(names(&journal, "app", 5).await, ["b", "a"]);
    for shard in 0..2 {
        broker
            .purge(&format!("{namespace}_catalogue_{shard}"), &format!("{namespace}.>"), None)
            .await
            .unwrap();
    }
    assert_eq!(names(&journal, "app", 5).await, ["b", "a"]);
}

#[tokio::test]
async fn a_list_is_whole_across_long_runs_of_replaced_entries_and_other_kinds() {
    let site = Site::new(None, "test");
    let journal = site.process().await;
    let mut expected = Vec::new();
    for (run, gap) in [0, 1, 31, 32, 33, 64, 200].into_iter().enumerate() {
        for n in 0..40 {
            touch(&journal, &format!("app/{run}-{n}"), "k").await;
            expected.insert(0, format!("{run}-{n}"));
        }
        for n in 0..gap {
            touch(&journal, &format!("other/{}", if run % 2 == 0 { n } else { 0 }), &format!("{run}-{n}"))
                .await;
            journal.list("default", "other", None, 1).await.unwrap();
        }
        for page in [1, 32, 50, 1000] {
            assert_eq!(names(&journal, "app", page).await, expected, "a gap of {gap}, in pages of {page}");
        }
    }
}

struct SlowReads;

impl Interference for SlowReads {
    fn delay(&self, _: &str, _: bool) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(Duration::from_millis(2)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_is_whole_wherever_another_process_updates_the_catalogue_meanwhile() {
    for millis in 0..20 {
        let site = Site::new(None, "test");
        let link = Link::new(site.broker().await, Host::system(), Arc::new(SlowReads));
        let (quick, slow) = (site.process().await, site.open(Arc::new(link), &site.config).await.unwrap());
        for n in 0..8 {
            touch(&quick, &format!("app/{n}"), "k").await;
        }
        let (listed, _) = tokio::join!(names(&slow, "app", 20), async {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            names(&quick, "app", 20).await
        });
        assert_eq!(listed.len(), 8, "the other came after {millis} ms");
    }
}
