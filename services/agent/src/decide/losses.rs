//! Counts the tokens of attempts whose worker died, which left no count of their own.

use everturn_contracts::{
    model::ModelName,
    provider::Provider,
    usage::{Attribution, Spent},
};
use everturn_sdk::Lookup;

use super::Plan;
use crate::{
    AgentProcessor,
    perform::Billing,
    state::{Conversation, HistoryEntry},
};

impl AgentProcessor {
    /// Returns whether the plan must end here. Only the input can be estimated, since the reply was lost with
    /// the worker.
    pub(super) fn count_lost_attempt(&self, state: &Conversation, plan: &mut Plan) -> bool {
        let Some((&request, &attempt)) =
            state.unaccounted.iter().find(|(request, _)| !plan.is_running(**request))
        else {
            return false;
        };
        let asked = state
            .run
            .iter()
            .flat_map(|run| run.unanswered.iter().chain(&run.asked))
            .flat_map(|asked| &asked.entries);
        let (model, mut usage) =
            state.context.next_request(state.history.bytes() + asked.map(HistoryEntry::bytes).sum::<usize>());
        let mut billing = Billing::default();
        if let ModelName::Hosted { provider, .. } = &model {
            let declared = match plan.definition::<Provider>(provider, None) {
                Lookup::Found(latest) => Some(&latest.definition),
                Lookup::Missing => None,
                Lookup::Pending => return true,
            };
            billing = Billing::of(&self.providers, plan.stream().project(), &model, declared);
        }
        usage.cost_usd = billing.prices.map(|prices| prices.cost_of(&usage));
        let attribution = Attribution { operator_pays: billing.operator_pays, ..state.attribution.clone() };
        plan.caused_by(request);
        plan.emit(Spent { request, attempt, model, usage, attribution, discarded_reply: None });
        true
    }
}
