//! One stream's commits, under the subjects of several audiences.

use everturn_base::{
    Author, Sequence,
    declared::submit,
    routing::{Audience, Destination, Route},
};
use everturn_broker::{EVERYTHING, Error, Write};
use everturn_journal::{Append, NewEvent, Outcome, Selection, Stream, Streams};
use futures::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Site, first_offsets, payloads};

/// A test event that names its own destination.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
enum Letter {
    ToAll,
    ToObservers,
    To(String),
    After(u64),
}

impl everturn_base::Event for Letter {
    const TYPE: &'static str = "test/letter";
}

submit!(Route::of::<Letter>(|payload| {
    Ok(match payload.decode()? {
        Letter::ToAll => Destination::To(Audience::Everyone),
        Letter::ToObservers => Destination::To(Audience::Observers),
        Letter::To(domain) => Destination::To(Audience::Domain(domain)),
        Letter::After(offset) => Destination::SameAs(offset),
    })
}));

fn to(domain: impl ToString) -> Letter {
    Letter::To(domain.to_string())
}

async fn send(stream: &Stream, letters: &[Letter]) -> u64 {
    let append = Append::of(letters.iter().map(|letter| NewEvent::new(Author::Client, letter).unwrap()));
    match everturn_processor::retry_while_unavailable(|| stream.append(append.clone())).await.unwrap() {
        Outcome::Committed(offsets) => offsets[0],
        other => panic!("{other:?}"),
    }
}

pub async fn commits_for_several_audiences_read_back_in_order_and_are_purged_together(site: &Site) {
    let writer = site.stream("app/s").await;
    // There are more commits than one read brings, and more audiences than a stream keeps apart.
    let letters = Vec::from_iter((0..600).map(|number| match number % 5 {
        0 => Letter::ToAll,
        1 => to(number % 23),
        _ => Letter::ToObservers,
    }));
    for letter in &letters {
        send(&writer, std::slice::from_ref(letter)).await;
    }
    let expected = Vec::from_iter(letters.iter().map(|letter| serde_json::to_string(letter).unwrap()));
    let reader = site.stream("app/s").await;
    assert_eq!(payloads(&reader).await, expected);
    assert_eq!(reader.event_at(302).await.unwrap().unwrap().payload.json(), expected[301]);
    assert!(reader.journal().verify().await.unwrap().flaws.is_empty());

    assert!(writer.remove("test", None).await.unwrap());
    send(&writer, &[to("bank")]).await;
    assert_eq!(payloads(&site.stream("app/s").await).await, [r#"{"To":"bank"}"#]);
    writer.purge_removed().await.unwrap();
    crate::support::until("the purge", async || {
        (reader.journal().verify().await.ok()?.commits == 2).then_some(())
    })
    .await;
}

pub async fn writers_who_race_with_different_audiences_never_share_an_offset(site: &Site) {
    let write = async |letter: Letter| {
        let (stream, mut offsets) = (site.stream("app/s").await, Vec::new());
        for _ in 0..20 {
            offsets.push(send(&stream, std::slice::from_ref(&letter)).await);
        }
        offsets
    };
    let mut offsets =
        futures::future::join_all([Letter::ToAll, Letter::ToObservers, to("bank")].map(write)).await.concat();
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(1..=60));
}

pub async fn a_domain_is_sent_only_what_is_addressed_to_it(site: &Site) {
    let stream = site.stream("app/s").await;
    let commits = [
        (vec![Letter::ToObservers], false),
        (vec![to("mail")], false),
        (vec![Letter::After(2)], false),
        (vec![to("bank")], true),
        // Another domain has been sent something since, and may be waiting for this.
        (vec![Letter::After(2)], true),
        (vec![Letter::ToObservers, to("bank")], true),
        (vec![to("mail"), to("shop")], true),
        (vec![to("banker")], false),
        (vec![Letter::ToAll], true),
    ];
    let (mut all, mut addressed) = (Vec::new(), Vec::new());
    for (letters, is_for_bank) in commits {
        let offset = send(&stream, &letters).await;
        all.push(offset);
        addressed.extend(is_for_bank.then_some(offset));
    }
    let (journal, layout) = (stream.journal(), stream.journal().layout());
    let partition = layout.partition_of(stream.id());
    let bank = Selection { addressed_to: Some("bank".to_owned()), ..Selection::all_of(Streams::All) };
    let observer = Selection::all_of(Streams::Kind("app"));
    for (selections, expected) in [(vec![bank.clone()], addressed), (vec![bank, observer], all)] {
        let feed = journal.feed(layout.shard_of(partition), &[partition], &selections, Sequence::ZERO);
        assert_eq!(first_offsets(feed).take(expected.len()).collect::<Vec<_>>().await, expected);
    }
}

pub async fn nothing_takes_a_commit_that_is_sent_as_format_1_sent_it(site: &Site) {
    let (stream, broker) = (site.stream("app/s").await, site.broker().await);
    send(&stream, &[Letter::ToAll]).await;
    let layout = stream.journal().layout();
    let log =
        format!("{}_journal_{}", site.config.namespace, layout.shard_of(layout.partition_of(stream.id())));
    let stored = broker.last(&log, EVERYTHING).await.unwrap().unwrap();
    assert_eq!(stored.subject, format!("{}.j.{}", site.config.namespace, layout.address(stream.id())));
    let write = Write { subject: stored.subject, payload: stored.payload, ..Write::default() };
    assert!(matches!(broker.write(write).await, Err(Error::Unavailable(_))));
}
