//! Lets a processor wait while its project is suspended.

use everturn_descriptor::suspension;
use everturn_processor::{Plan, Processor};

/// Returns whether the stream's project is suspended. If it is, start no work and [hold](Plan::hold) what is open.
/// The runner reconciles again when the suspension is lifted, so ask only when there is work to hold back.
pub fn is_suspended<P: Processor>(plan: &mut Plan<P>) -> bool {
    plan.is_suspended_by(|journal, project| {
        Box::pin(async move { suspension::is_suspended(&journal, &project).await })
    })
}
