//! Counts what each request of one attempt uses, however the attempt ends.

use std::sync::Arc;

use everturn_agent_contract::ledger::Ledger;
use everturn_contracts::limits;
use everturn_contracts::{
    model::{ModelName, Usage},
    usage::{Attribution, Spent},
};
use everturn_sdk::{Attempt, Batch, Failure, Includes, Processor, Store, StreamId};
use parking_lot::Mutex;

use super::{Billing, observe};
use crate::{
    model::{Message, Progress, Prompt},
    state::{BYTES_PER_TOKEN, MEDIA_BYTES},
    text::head,
};

/// The requests of one attempt, oldest first. The runner holds a clone, which it reads when the attempt ends.
#[derive(Clone)]
pub(super) struct Meter {
    readings: Arc<Mutex<Vec<Reading>>>,
    attribution: Arc<Attribution>,
}

#[derive(Default)]
struct Reading {
    model: ModelName,
    billing: Billing,
    input_estimate: u64,
    text_bytes: usize,
    /// This is set once the provider has accepted the request.
    progress: Option<Progress>,
    /// The provider's counts are for the whole reply.
    is_final: bool,
    /// The attempt's result holds this usage, so it needs no event of its own if the attempt succeeds.
    is_in_result: bool,
    discarded_reply: Option<String>,
}

impl Meter {
    pub fn start<P: Processor, O>(attempt: &Attempt<P, O>, attribution: Attribution) -> Self
    where
        P::Emits: Includes<Spent>,
    {
        let meter = Self { readings: Arc::default(), attribution: Arc::new(attribution) };
        let (ending, request, number) = (meter.clone(), attempt.id, attempt.number);
        attempt.record_at_end(move |has_succeeded| {
            let mut spent = Vec::new();
            for reading in ending.readings.lock().iter() {
                observe::count_tokens(&reading.model, &reading.usage());
                if !(has_succeeded && reading.is_in_result) {
                    let discarded_reply = reading.discarded_reply.clone();
                    spent.push(Spent { discarded_reply, ..ending.spent(reading, request, number) });
                }
            }
            spent
        });
        let (removed, store, stream) = (meter.clone(), attempt.store().detached(), attempt.stream().clone());
        attempt.on_removal(move || {
            let spent =
                Vec::from_iter(removed.readings.lock().iter().map(|it| removed.spent(it, request, number)));
            store.host().clone().spawn(charge_project(store, stream, spent)).detach();
        });
        meter
    }

    pub fn tenant(&self) -> Option<&str> {
        self.attribution.principal.as_ref()?.tenant.as_deref()
    }

    /// Starts counting a request as it is sent, since the provider may be at work before it answers.
    pub fn begin(&self, prompt: &Prompt, billing: Billing) {
        let reading = Reading {
            model: prompt.model.clone(),
            billing,
            input_estimate: estimate(prompt),
            ..Reading::default()
        };
        self.readings.lock().push(reading);
    }

    pub fn count_text(&self, text: &str) {
        self.change_last(|reading| {
            reading.text_bytes += text.len();
            reading.progress.get_or_insert_default();
        });
    }

    pub fn progress(&self, progress: Progress) {
        self.change_last(|reading| reading.progress = Some(progress));
    }

    /// Records the provider's final counts for a reply, and returns the usage with its cost.
    pub fn complete(&self, usage: Option<Usage>) -> Option<Usage> {
        self.change_last(|reading| {
            (reading.progress.get_or_insert_default().usage, reading.is_final) = (usage, true);
            reading.usage()
        })
    }

    /// Forgets the last request if the provider never accepted it.
    pub fn refused(&self) {
        self.readings.lock().pop_if(|reading| reading.progress.is_none());
    }

    pub fn discard_reply(&self, text: &str) {
        self.change_last(|reading| {
            reading.discarded_reply = Some(head(text, 4 * limits::EXCERPT_BYTES).to_owned())
        });
    }

    /// Notes that the attempt's result holds the usage of the last request, and returns whom that is charged to.
    pub fn put_in_result(&self) -> Attribution {
        let attribution = self.change_last(|reading| {
            reading.is_in_result = true;
            self.attribution_of(reading)
        });
        attribution.unwrap_or_default()
    }

    fn attribution_of(&self, reading: &Reading) -> Attribution {
        Attribution { operator_pays: reading.billing.operator_pays, ..Attribution::clone(&self.attribution) }
    }

    fn spent(&self, reading: &Reading, request: u64, attempt: u32) -> Spent {
        let (model, usage, attribution) =
            (reading.model.clone(), reading.usage(), self.attribution_of(reading));
        Spent { request, attempt, model, usage, attribution, discarded_reply: None }
    }

    fn change_last<T>(&self, change: impl FnOnce(&mut Reading) -> T) -> Option<T> {
        self.readings.lock().last_mut().map(change)
    }
}

impl Reading {
    fn usage(&self) -> Usage {
        let Progress { usage: counted, hidden_bytes } = self.progress.unwrap_or_default();
        let mut usage = counted.unwrap_or_default();
        let output_estimate = (self.text_bytes + hidden_bytes).div_ceil(BYTES_PER_TOKEN) as u64;
        if usage.input_tokens == 0 {
            (usage.input_tokens, usage.estimated) = (self.input_estimate, true);
        }
        // A count from the start of a reply says nothing about the rest.
        if (!self.is_final || usage.output_tokens == 0) && output_estimate > usage.output_tokens {
            (usage.output_tokens, usage.estimated) = (output_estimate, true);
        }
        usage.cost_usd = self.billing.prices.as_ref().map(|prices| prices.cost_of(&usage)).or(usage.cost_usd);
        usage
    }
}

/// Records the usage of an attempt whose stream was removed under it. Otherwise, removing a conversation just before
/// each reply ended would make the replies free. The user is left out, because the removal may be an erasure.
async fn charge_project(store: Store, removed: StreamId, spent: Vec<Spent>) {
    let charging = async {
        let ledger = store.open(Ledger::of(store.raw(), removed.project())?.stream().id()).await?;
        for mut spent in spent {
            if let Some(principal) = &mut spent.attribution.principal {
                principal.user.clear();
            }
            ledger.write(Batch::new().unkeyed(&spent)).await?;
        }
        Ok::<_, Failure>(())
    };
    if let Err(error) = charging.await {
        tracing::warn!(stream = %removed, %error, "the usage of a removed conversation's last call was not counted");
    }
}

/// Estimates the tokens of a request from its size.
fn estimate(prompt: &Prompt) -> u64 {
    let bytes_of = |message: &Message| match message {
        Message::User { text, files, .. } => {
            let size = |file: &crate::model::File| {
                if everturn_sdk::text::is_textual(&file.media_type) { file.bytes.len() } else { MEDIA_BYTES }
            };
            text.len() + files.iter().map(size).sum::<usize>()
        }
        Message::Assistant(said) => {
            let exchanges = said
                .exchanges
                .iter()
                .map(|it| it.call.arguments.len() + it.result.len() + it.files.len() * MEDIA_BYTES);
            said.text.len() + exchanges.sum::<usize>()
        }
    };
    let functions = prompt
        .functions
        .iter()
        .map(|function| function.description.len() + function.parameters.to_string().len());
    let bytes = prompt.instructions.as_ref().map_or(0, String::len)
        + functions.chain(prompt.messages.iter().map(bytes_of)).sum::<usize>();
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}
