//! Batch boundaries and checkpoints never change a fold.

use std::{marker::PhantomData, sync::Arc};

use everturn_agent::Conversation;
use everturn_broker::MemoryBroker;
use everturn_contracts::conversation::{CancelRequested, Message, ModelCall, Policy, Reply};
use everturn_journal::{Append, Config, Folded, Journal, NewEvent};
use everturn_sdk::{
    Author, Fault, Host, Outcome, Reducer, Settled, Started, StreamId, Timestamp, testkit::with_virtual_time,
};
use proptest::{prelude::*, test_runner::RngSeed};

/// Makes an event, which may refer to any of the few offsets before it, sensibly or not.
fn event(offset: u64, kind: u8, back: u64, text: String) -> NewEvent {
    let (author, earlier) = (Author::Service("test".to_owned()), offset.saturating_sub(back));
    let settled = |outcome| {
        NewEvent::new(author.clone(), &Settled::<ModelCall> { request: earlier, attempt: 1, outcome })
    };
    let event = match kind {
        0..=2 => NewEvent::new(
            author,
            &Message {
                policy: [Policy::Queue, Policy::Interrupt, Policy::Context][kind as usize],
                ..Message::new(text)
            },
        ),
        3 => NewEvent::new(author, &CancelRequested { turn: earlier }),
        4 | 5 => NewEvent::new(
            author,
            &ModelCall {
                turns: vec![earlier],
                agent: text,
                revision: 0,
                models: vec![],
                deadline_seconds: 1,
                ..ModelCall::default()
            },
        ),
        6 => NewEvent::new(author, &Started::<ModelCall> { request: earlier, attempt: 1, of: PhantomData }),
        7 => settled(Outcome::Failed(Fault::new("code", text))),
        8 => settled(Outcome::Cancelled { output: text }),
        _ => settled(Outcome::Succeeded(Reply { text, ..Reply::default() })),
    };
    event.unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn batch_boundaries_and_checkpoints_never_change_a_fold(
        history in prop::collection::vec((0..11_u8, 1..4_u64, r"\PC{0,6}", any::<bool>(), any::<bool>()), 1..60),
    ) {
        with_virtual_time(async {
            let host = Host::simulated(0, Timestamp::default());
            let journal = Journal::open(host, Arc::new(MemoryBroker::default()), &Config::new("test")).await.unwrap();
            let [plain, cut] = ["app/plain", "app/cut"].map(|path| journal.stream(&StreamId::parse("default", path).unwrap()));
            let events: Vec<_> = (1..).zip(&history).map(|(offset, (kind, back, text, ..))| event(offset, *kind, *back, text.clone())).collect();
            let _committed = plain.append(Append::of(events.clone())).await.unwrap();

            let (mut batch, mut folded) = (Vec::new(), Folded::<Conversation>::default());
            for (index, (event, (.., ends_batch, checkpoints))) in events.into_iter().zip(&history).enumerate() {
                batch.push(event);
                if *ends_batch || index + 1 == history.len() {
                    let _committed = cut.append(Append::of(batch.drain(..))).await.unwrap();
                    for event in cut.read_page(folded.offset, 1000).await.unwrap() {
                        folded.apply(cut.id(), &event);
                    }
                }
                if *checkpoints {
                    cut.save_checkpoint("test", Conversation::VERSION, 0, &folded).await.unwrap();
                    folded = cut.load_checkpoint("test", Conversation::VERSION).await.unwrap().unwrap();
                }
            }
            assert_eq!(folded.state, plain.view::<Conversation>("test").await.unwrap().state);
        });
    }
}
