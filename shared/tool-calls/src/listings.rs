//! Decides when a conversation asks its MCP servers for their functions, and reads what they answered.

use std::time::Duration;

use everturn_contracts::{
    mounts::{Listed, Listing, Mounts},
    tool::ToolRef,
};
use everturn_processor::{Includes, Outcome, Plan, Processor, Settled, Timestamp};

use crate::Toolbox;

/// A server is asked for its functions again, at a turn's start, after this long.
const LIFE: Duration = Duration::from_secs(60 * 60);
/// A server whose functions may change is asked again after this shorter time, because it announces changes only while
/// a session is open.
const CHANGEABLE_LIFE: Duration = Duration::from_secs(5 * 60);
/// A listing expires after this long. If no tools domain were running, nothing else would end it.
const PATIENCE: Duration = Duration::from_secs(90);

impl Toolbox {
    /// Returns whether every MCP server has been asked for its functions. If not, the plan asks, and must end here.
    ///
    /// `turn` is the offset at which the work began. With `may_renew`, a listing from before then is made
    /// again if it failed or is out of date.
    #[must_use]
    pub fn is_listed<P: Processor>(
        &self,
        plan: &mut Plan<P>,
        mounts: &Mounts,
        turn: u64,
        may_renew: bool,
    ) -> bool
    where
        P::Emits: Includes<Listing> + Includes<Settled<Listing>>,
    {
        let mut is_listed = true;
        for (server, _) in self.servers() {
            match mounts.listings.get(&server.name) {
                Some(listed) if listed.outcome.is_none() => {
                    if plan.is_due(listed.requested_at + PATIENCE) {
                        plan.settle::<Listing>(listed.request, 0, Outcome::Expired { last_error: None });
                    }
                }
                Some(listed)
                    if listed.server == *server
                        && !is_connected_since(listed)
                        && !(may_renew && is_stale(listed, turn, plan.now())) =>
                {
                    continue;
                }
                _ => plan.emit(Listing { server: server.clone(), turn: Some(turn) }),
            }
            is_listed = false;
        }
        is_listed
    }

    /// Returns what each server says about its own use, in the words that a model is given.
    pub fn instructions(&self, mounts: &Mounts) -> Vec<String> {
        let of_server = |(server, _): (&ToolRef, _)| {
            let listed = listed(mounts, server).filter(|listed| listed.has_succeeded())?;
            let (name, text) = (&server.name, listed.described.instructions.as_ref()?);
            Some(format!("The server behind the tools named {name}__* says this about their use:\n{text}"))
        };
        self.servers().filter_map(of_server).collect()
    }
}

/// Returns whether the user has connected the account that a listing lacked. The turn that waited for that needs the
/// server's functions at once.
fn is_connected_since(listed: &Listed) -> bool {
    listed.described.lacks_account && listed.changed_at.is_some()
}

fn is_stale(listed: &Listed, turn: u64, now: Timestamp) -> bool {
    if let Some(own_turn) = listed.described.only_for_turn {
        return own_turn != turn;
    }
    let life = if listed.described.may_change { CHANGEABLE_LIFE } else { LIFE };
    let has_changed = listed.changed_at.is_some_and(|offset| offset < turn);
    listed.request < turn && (!listed.has_succeeded() || has_changed || now.since(listed.requested_at) > life)
}

/// Returns the listing of this very revision of a server.
pub(crate) fn listed<'a>(mounts: &'a Mounts, server: &ToolRef) -> Option<&'a Listed> {
    mounts.listings.get(&server.name).filter(|listed| listed.server == *server)
}
