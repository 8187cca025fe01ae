//! One suite for the journal, run in memory, on one broker and on three.

mod appends;
mod batches;
mod buckets;
mod catalogue;
mod definitions;
mod faults;
mod memory;
mod quotas;
mod reads;
mod removal;
mod routing;

use std::sync::Arc;

use everturn_base::{Author, Host, Payload, StreamId};
use everturn_broker::{Broker, MemoryBroker};
use everturn_journal::{Append, Config, Error, FeedItem, Journal, NewEvent, Outcome, Stream};
use futures::{StreamExt, stream::BoxStream};

use crate::support::brokers::{Brokers, connect};

/// One installation. Each call of `process` stands for another process.
pub struct Site {
    /// `None` for the broker in memory.
    urls: Option<String>,
    memory: MemoryBroker,
    config: Config,
}

impl Site {
    pub fn new(brokers: Option<&Brokers>, namespace: &str) -> Self {
        let config = Config {
            storage_bytes: Some(256 << 20),
            partitions: Some(8),
            shards: Some(2),
            ..Config::new(namespace)
        };
        Self { urls: brokers.map(Brokers::urls), memory: MemoryBroker::default(), config }
    }

    async fn broker(&self) -> Arc<dyn Broker> {
        match &self.urls {
            Some(urls) => Arc::new(connect(&Host::system(), urls).await),
            None => Arc::new(self.memory.clone()),
        }
    }

    async fn open(&self, broker: Arc<dyn Broker>, config: &Config) -> Result<Journal, Error> {
        let mut retries = everturn_base::retry::Backoff::BROKER.start();
        loop {
            match Journal::open(Host::system(), broker.clone(), config).await {
                Err(Error::Unavailable(_)) if retries.failures() < 100 => retries.pause().await,
                opened => return opened,
            }
        }
    }

    async fn process(&self) -> Journal {
        self.open(self.broker().await, &self.config).await.unwrap()
    }

    async fn stream(&self, path: &str) -> Stream {
        self.process().await.stream(&id(path))
    }
}

fn id(path: &str) -> StreamId {
    StreamId::parse("default", path).unwrap()
}

fn event(key: Option<&str>, json: &str) -> NewEvent {
    let payload = Payload::from_json(json.to_owned()).unwrap();
    NewEvent {
        event_type: "test".to_owned(),
        payload,
        key: key.map(str::to_owned),
        author: Author::Client,
        chain: Vec::new(),
    }
}

async fn put(stream: &Stream, key: &str, json: &str) -> Outcome {
    // On a loaded machine, a rival's write can be in flight for longer than an append waits.
    everturn_processor::retry_while_unavailable(|| stream.append(Append::of([event(Some(key), json)])))
        .await
        .unwrap()
}

/// Returns the first offset of each commit that a feed brings.
fn first_offsets(feed: BoxStream<'static, FeedItem>) -> impl futures::Stream<Item = u64> {
    feed.filter_map(async |item| match item {
        FeedItem::Commit(delivery) => Some(*delivery.offsets().unwrap().start()),
        FeedItem::Passed(_) => None,
    })
}

/// The payloads of the whole stream, as another process reads it.
async fn payloads(stream: &Stream) -> Vec<String> {
    let (head, mut payloads) = (stream.refresh().await.unwrap(), Vec::new());
    while head.incarnation + (payloads.len() as u64) < head.offset {
        for event in stream.read(head.incarnation + payloads.len() as u64, 1000).await.unwrap() {
            assert_eq!(event.offset, head.incarnation + payloads.len() as u64 + 1);
            payloads.push(event.payload.json().to_owned());
        }
    }
    payloads
}

macro_rules! suite {
    ($($module:ident::$case:ident,)*) => {
        mod in_memory {
            $(#[tokio::test]
            async fn $case() {
                super::$module::$case(&super::Site::new(None, "test")).await;
            })*
        }

        async fn run_suite(brokers: &Brokers) {
            let mut number = 0;
            $(number += 1;
            println!("{}", stringify!($case));
            Box::pin($module::$case(&Site::new(Some(brokers), &format!("case-{number}")))).await;)*
        }
    };
}

suite! {
    appends::keys_give_typed_outcomes_to_any_process,
    appends::expect_offset_guards_a_decision_and_spares_its_repeat,
    appends::appends_that_share_a_commit_are_judged_one_by_one,
    appends::racing_processes_store_each_key_once,
    appends::a_lower_epoch_is_fenced_for_good,
    appends::a_bad_append_is_refused_whole,
    appends::a_few_large_commits_without_keys_get_a_saved_index,
    appends::keys_outlast_the_index_and_its_loss,
    appends::a_full_shard_keeps_a_reserve,
    appends::a_process_that_disagrees_about_the_layout_is_refused,
    quotas::racing_purges_free_a_projects_room_once,
    quotas::a_log_with_no_byte_left_can_be_cleaned_up,
    reads::reading_starts_after_any_offset,
    reads::following_has_no_gap_between_history_and_live,
    reads::a_feed_brings_every_commit_in_order,
    reads::a_commit_too_large_for_one_message_reads_back_whole,
    reads::odd_names_neither_collide_nor_match_each_other,
    reads::a_checkpoint_is_whole_or_missing,
    reads::a_view_is_saved_when_its_stream_leaves_memory,
    reads::a_gap_is_refused_loudly_and_found_by_verify,
    reads::verify_finds_a_second_settlement_and_a_start_after_the_first,
    removal::a_reborn_stream_goes_on_with_its_offsets_and_forgets_its_keys,
    removal::a_purge_leaves_only_the_tombstone_and_the_new_life,
    removal::the_brokers_order_says_whether_an_event_came_before_a_removal,
    routing::commits_for_several_audiences_read_back_in_order_and_are_purged_together,
    routing::writers_who_race_with_different_audiences_never_share_an_offset,
    routing::a_domain_is_sent_only_what_is_addressed_to_it,
    routing::nothing_takes_a_commit_that_is_sent_as_format_1_sent_it,
    definitions::a_cached_definition_follows_each_change_of_another_process,
    definitions::a_revision_that_cannot_be_read_is_never_replaced_by_the_one_before,
    catalogue::streams_are_listed_by_latest_activity_in_pages,
    catalogue::the_catalogue_skips_nonsense_and_is_rebuilt,
}

#[tokio::test(flavor = "multi_thread")]
async fn the_suite_passes_on_one_broker() {
    run_suite(&Brokers::single().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_suite_passes_on_three_brokers() {
    run_suite(&Brokers::cluster().await).await;
}
