//! Puts a price on what workers' model calls use, and holds those calls to the budgets.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_agent_contract::ledger::{Budgets, MODEL_NOT_PRICED, PriceQuestion};
use everturn_base::{Timestamp, obligation::Fault};
use everturn_contracts::{model::ModelName, usage::Prices};
use everturn_journal::Journal;
use everturn_workers_contract::{Holder, limits, protocol::Finish};
use parking_lot::Mutex;

use crate::http::problem::Result;

/// A changed price takes effect within this time.
const PRICE_LIFE: Duration = Duration::from_secs(5);
const CACHED_PRICES: usize = 1024;

/// Remembers models' prices, so that a step need not ask the agent domain for them.
#[derive(Clone, Default)]
pub(crate) struct PriceCache(Arc<Mutex<BTreeMap<String, Cached>>>);

struct Cached {
    expires_at: Timestamp,
    prices: Option<Prices>,
}

impl PriceCache {
    /// Gives a cost to each usage that has none, if its model has a price.
    pub async fn add_costs(&self, holder: &Holder, finishes: &mut [Finish]) {
        // Neither a lease that is over nor a request with too many finishes has its usage stored.
        if !holder.holds() || finishes.len() > limits::REQUEST_STEPS {
            return;
        }
        let (journal, project) = (holder.stream().journal(), holder.stream().id().project());
        for finish in finishes {
            let model = finish.model();
            if let Some(usage) = finish.usage.as_mut().filter(|usage| usage.cost_usd.is_none()) {
                usage.cost_usd =
                    self.prices(journal, project, model).await.map(|prices| prices.cost_of(usage));
            }
        }
    }

    async fn prices(&self, journal: &Journal, project: &str, model: ModelName) -> Option<Prices> {
        let (key, now) = (format!("{project}/{model}"), journal.host().now());
        let known = self.0.lock().get(&key).map(|cached| (cached.expires_at, cached.prices.clone()));
        if let Some((_, prices)) = known.as_ref().filter(|(expires_at, _)| now < *expires_at) {
            return prices.clone();
        }
        // While the agent domain is away, an old price is better than none.
        let prices = match (PriceQuestion { project: project.to_owned(), model }).ask(journal).await {
            Some(answer) => answer.prices,
            None => known.and_then(|(_, prices)| prices),
        };
        let mut cache = self.0.lock();
        if cache.len() >= CACHED_PRICES {
            cache.clear();
        }
        cache.insert(key, Cached { expires_at: journal.host().now() + PRICE_LIFE, prices: prices.clone() });
        prices
    }
}

/// Returns the reason to call no model: a budget is used up, or the turn's model has a cost that no budget can count.
pub(super) async fn over_budget(journal: &Journal, project: &str, holder: &Holder) -> Result<Option<Fault>> {
    let tenant = holder.payer().and_then(|principal| principal.tenant);
    let budgets = Budgets::of(journal, project, tenant.as_deref()).await?;
    if let Some(reason) = holder.unpriced_model().and_then(|model| budgets.refusal_of_unpriced(model)) {
        return Ok(Some(Fault::new(MODEL_NOT_PRICED, reason)));
    }
    Ok(budgets.refusal(false).await?.map(|problem| Fault::new(problem.code().name, problem.detail())))
}
