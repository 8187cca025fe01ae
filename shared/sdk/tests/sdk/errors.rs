//! An error of the SDK's own never says that the effect did not happen.

use everturn_sdk::{limits, prelude::*};

use crate::{Job, Runs, run_job};

#[payload]
struct Paid {}
event!(Paid = "test/paid");

async fn book(attempt: &Attempt<Runs, Job>) -> Result<u64, Failure> {
    attempt.own_stream().append("paid", &Paid {}).await.map(|_| 0)
}

#[test]
fn a_full_storage_after_a_dangerous_effect_makes_it_uncertain() {
    for recovery in [Recovery::Uncertain, Recovery::Resend] {
        simulate(async |sim| {
            sim.refuse_next::<Paid>();
            let settled = run_job(sim, recovery, |attempt| Box::pin(book(attempt))).await;
            assert!(
                matches!(settled.outcome, Outcome::Uncertain(fault) if fault.code == Failure::STORAGE_FULL)
            );
            assert_eq!(settled.attempt, 1);
        });
    }
}

#[test]
fn code_that_has_not_acted_yet_can_say_so() {
    simulate(async |sim| {
        sim.refuse_next::<Paid>();
        let settled = run_job(sim, Recovery::Uncertain, |attempt| {
            Box::pin(async { book(attempt).await.map_err(Failure::before_effect) })
        });
        assert!(
            matches!(settled.await.outcome, Outcome::Failed(fault) if fault.code == Failure::STORAGE_FULL)
        );
    });
}

#[test]
fn work_that_waits_for_a_repair_is_tried_again() {
    simulate(async |sim| {
        sim.refuse_next::<Paid>();
        let settled = run_job(sim, Recovery::Repeat, |attempt| {
            Box::pin(async { book(attempt).await.map_err(Failure::wait_for_repair) })
        });
        let settled = settled.await;
        assert_eq!((settled.attempt, settled.outcome), (2, Outcome::Succeeded(0)));
    });
}

async fn say_too_much(attempt: &Attempt<Runs, Job>) -> Result<u64, Failure> {
    attempt.output.push(&"x".repeat(limits::OUTPUT_BYTES + 1))?;
    Ok(0)
}

#[test]
fn repeatable_work_fails_at_once_on_an_error_that_would_only_come_again() {
    simulate(async |sim| {
        let settled = run_job(sim, Recovery::Repeat, |attempt| Box::pin(say_too_much(attempt))).await;
        assert!(matches!(settled.outcome, Outcome::Failed(fault) if fault.code == "output_too_long"));
        assert_eq!(settled.attempt, 1);
    });
}

#[test]
fn work_that_can_be_read_back_gets_one_more_attempt_and_is_then_uncertain() {
    simulate(async |sim| {
        let settled = run_job(sim, Recovery::ReadBack, |attempt| Box::pin(say_too_much(attempt))).await;
        assert!(matches!(settled.outcome, Outcome::Uncertain(fault) if fault.code == "output_too_long"));
        assert_eq!(settled.attempt, 2);
    });
}

#[test]
fn a_missing_revision_and_a_bad_name_leave_the_effect_in_doubt_too() {
    simulate(async |sim| {
        let settled = run_job(sim, Recovery::Uncertain, |attempt| {
            Box::pin(async { Ok(attempt.definition::<Price>("tea", 1).await?.number) })
        });
        assert!(
            matches!(settled.await.outcome, Outcome::Uncertain(fault) if fault.code == "definition_unreadable")
        );
        let settled = run_job(sim, Recovery::Uncertain, |attempt| {
            Box::pin(async {
                Ok(attempt.store().open_definition::<Price>("default", "").await?.incarnation())
            })
        });
        assert!(matches!(settled.await.outcome, Outcome::Uncertain(fault) if fault.code == "invalid_input"));
    });
}

#[payload]
struct Price {}
event!(Price = "test/price-revised");

impl Definition for Price {
    const KIND: &'static str = "prices";
}
