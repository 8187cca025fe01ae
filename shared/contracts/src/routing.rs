//! The routes of a conversation's events. They are part of the storage format.
//!
//! The events of a plain turn go only to the observers, such as the agent and the conversation's channel. A
//! routine call also goes to the domain that hosts it, and the work of users' workers to theirs. Everything else goes to everyone.

use everturn_base::{
    Payload,
    declared::submit,
    obligation::{AttemptFailed, Deferred, Settled, Started},
    routing::{Audience, Destination, Route},
};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    calls::{Origin, Target, ToolCall},
    context::Compaction,
    conversation::{Created, HostedCall, Message, ModelCall, PrincipalSet},
    usage::Spent,
    work,
};

submit!(Route::to_observers::<Created>());
submit!(Route::to_observers::<Message>());
submit!(Route::to_observers::<PrincipalSet>());
submit!(Route::to_observers::<Spent>());
submit!(Route::to_observers::<ModelCall>());
submit!(Route::to_observers::<Started<ModelCall>>());
submit!(Route::to_observers::<AttemptFailed<ModelCall>>());
submit!(Route::to_observers::<Settled<ModelCall>>());
submit!(Route::to_observers::<HostedCall>());
submit!(Route::to_observers::<Settled<HostedCall>>());
submit!(Route::to_observers::<Compaction>());
submit!(Route::to_observers::<Started<Compaction>>());
submit!(Route::to_observers::<AttemptFailed<Compaction>>());
submit!(Route::to_observers::<Settled<Compaction>>());

submit!(Route::of::<work::RunBegun>(to_workers));
submit!(Route::of::<work::Unclaimed>(to_workers));
submit!(Route::of::<work::Claimed>(to_workers));
submit!(Route::of::<work::Released>(to_workers));
submit!(Route::of::<work::StepBegun>(to_workers));
submit!(Route::of::<work::StepFinished>(to_workers));
submit!(Route::of::<work::RunEnded>(to_workers));
submit!(Route::of::<work::Signal>(to_workers));

submit!(Route::of::<ToolCall>(call));
submit!(Route::of::<Started<ToolCall>>(stage_of_call));
submit!(Route::of::<AttemptFailed<ToolCall>>(stage_of_call));
submit!(Route::of::<Deferred<ToolCall>>(stage_of_call));
submit!(Route::of::<Settled<ToolCall>>(stage_of_call));

fn to_workers(_: &Payload) -> serde_json::Result<Destination> {
    Ok(Destination::To(Audience::Domain(work::DOMAIN.to_owned())))
}

/// A call is routine if nobody has to judge or approve it, and it is a model's, a guard's, or a step that a worker runs.
/// A script is not routine, because its end abandons the calls that it has made to other domains.
fn call(payload: &Payload) -> serde_json::Result<Destination> {
    let call: ToolCall = payload.decode()?;
    let is_routine = (matches!(call.origin, Origin::Model { .. } | Origin::Guard { .. })
        || call.target == Target::Step)
        && call.approval.is_none()
        && call.handling.guards.is_empty();
    Ok(Destination::To(match call.target {
        _ if !is_routine => Audience::Everyone,
        Target::Script(_) => Audience::Everyone,
        Target::Agent { .. } => Audience::Observers,
        Target::Step => Audience::Domain(work::DOMAIN.to_owned()),
        Target::Function { domain, .. } => Audience::Domain(domain),
        Target::Http(_)
        | Target::Rest { .. }
        | Target::Mcp { .. }
        | Target::Fetch(_)
        | Target::ReadResult => Audience::Domain("tools".to_owned()),
    }))
}

/// A call's later events follow its request. An uncertain outcome goes to everyone, since people must be told.
fn stage_of_call(payload: &Payload) -> serde_json::Result<Destination> {
    #[derive(Deserialize)]
    struct Stage {
        request: u64,
        outcome: Option<Outcome>,
    }
    #[derive(Deserialize)]
    struct Outcome {
        uncertain: Option<IgnoredAny>,
    }
    Ok(match payload.decode()? {
        Stage { outcome: Some(Outcome { uncertain: Some(_) }), .. } => Destination::To(Audience::Everyone),
        Stage { request, .. } => Destination::SameAs(request),
    })
}

#[cfg(test)]
mod tests {
    use everturn_base::routing::{destination, routed_types};
    use serde_json::{Value, json};

    use super::*;

    fn route(event_type: &str, payload: &Value) -> Destination {
        destination(event_type, &Payload::new(payload).unwrap())
    }

    #[test]
    fn the_routed_types_are_those_of_the_storage_format() {
        let mut families = routed_types();
        for stage in ["-requested", "-started", "-attempt-failed", "-deferred", "-settled"] {
            families = families.into_iter().map(|name| name.trim_end_matches(stage)).collect();
        }
        families.dedup();
        assert_eq!(
            families,
            [
                "agent/compaction",
                "agent/hosted-call",
                "agent/model-call",
                "agent/tokens-spent",
                "conversation/created",
                "conversation/message-received",
                "conversation/principal-set",
                "tool/call",
                "work/claimed",
                "work/released",
                "work/run-begun",
                "work/run-ended",
                "work/signal",
                "work/step-begun",
                "work/step-finished",
                "work/unclaimed",
            ]
        );
    }

    #[test]
    fn only_a_routine_call_is_kept_from_other_domains() {
        let tool = json!({"name": "pay", "revision": 1});
        let routine = json!({
            "turns": [1], "origin": {"model": {"request": 2, "index": 0}}, "tool": "pay", "arguments": {},
            "target": {"function": {"domain": "bank", "tool": tool}}, "timeout_seconds": 1,
        });
        let to_bank = Destination::To(Audience::Domain("bank".to_owned()));
        assert_eq!(route("tool/call-requested", &routine), to_bank);
        for (field, value) in [
            ("origin", json!({"script": {"call": 2, "index": 0}})),
            ("origin", json!({"schedule": {"firing": 2}})),
            ("origin", json!({"code": {"step": 2}})),
            ("target", json!({"script": tool})),
            ("handling", json!({"guards": ["limits"]})),
            ("approval", json!({"reason": "earlier_call_uncertain", "expires_at": "2027-01-01T00:00:00Z"})),
        ] {
            let mut other = routine.clone();
            other[field] = value;
            assert!(serde_json::from_value::<ToolCall>(other.clone()).is_ok(), "{field}");
            assert_eq!(route("tool/call-requested", &other), Destination::To(Audience::Everyone), "{field}");
        }
    }

    #[test]
    fn a_step_goes_to_the_workers_domain_unless_it_needs_approval() {
        let mut step = json!({
            "turns": [1], "origin": {"code": {"step": 2}}, "tool": "pay", "arguments": {},
            "target": "step", "timeout_seconds": 1,
        });
        assert_eq!(
            route("tool/call-requested", &step),
            Destination::To(Audience::Domain("workers".to_owned()))
        );
        step["approval"] = json!({"reason": "tool", "expires_at": "2027-01-01T00:00:00Z"});
        assert_eq!(route("tool/call-requested", &step), Destination::To(Audience::Everyone));
    }

    #[test]
    fn a_settlement_follows_its_request_unless_it_is_uncertain() {
        let settled = |outcome| route("tool/call-settled", &json!({"request": 7, "outcome": outcome}));
        assert_eq!(settled(json!({"succeeded": {"text": "uncertain"}})), Destination::SameAs(7));
        assert_eq!(settled(json!({"uncertain": {"code": "lost"}})), Destination::To(Audience::Everyone));
    }
}
