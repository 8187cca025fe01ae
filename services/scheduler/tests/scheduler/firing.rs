use everturn_contracts::{
    conversation::{Message, Principal},
    project::{self, Limits, Project},
};
use everturn_scheduler_contract::limits;
use everturn_scheduler_contract::{
    Timetable, Timing,
    schedule::{Firing, Overlap, Schedule},
};
use everturn_sdk::{
    Timestamp,
    testkit::{Sim, simulate},
};

use crate::world::{MINUTE, SECOND, World, cron, every, greeting, once};

#[test]
fn a_message_is_sent_when_it_is_due_with_its_agent_and_principal() {
    simulate(async |sim| {
        let (world, at) = (World::new(sim).await, sim.now() + MINUTE);
        let (agent, principal) =
            (Some("a".to_owned()), Some(Principal { tenant: None, user: "u".to_owned() }));
        world.declare(Schedule { agent: agent.clone(), principal: principal.clone(), ..once(at) }).await;
        sim.advance(2 * MINUTE).await;
        let [sent] = &world.messages().await[..] else { panic!("not one message") };
        assert_eq!(sent.event, Message { agent, principal, ..Message::new("wake") });
        assert!((at..at + SECOND).contains(&sent.time), "{} for {at}", sent.time);
        assert!(world.next_at().await.is_none() && sim.owed().await.is_empty());
    });
}

async fn set_suspended(sim: &Sim, suspended: bool) {
    let project = Project { limits: Limits { suspended, ..Limits::default() }, ..Project::default() };
    sim.append(&project::stream("default").unwrap(), project).await;
}

#[test]
fn a_schedule_of_a_suspended_project_fires_once_when_the_suspension_is_lifted() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(100, Overlap::Skip)).await;
        set_suspended(sim, true).await;
        sim.advance(9 * MINUTE).await;
        assert!(world.history().await.is_empty());
        set_suspended(sim, false).await;
        sim.advance(2 * SECOND).await;
        assert_eq!(world.history().await, ["fired"]);
    });
}

#[test]
fn a_time_that_has_passed_fires_at_once_and_again_only_after_a_deletion() {
    simulate(async |sim| {
        let (world, past) = (World::new(sim).await, once(Timestamp::default()));
        world.declare(past.clone()).await;
        world.declare(Schedule { text: Some("other".to_owned()), ..past.clone() }).await;
        assert_eq!(world.history().await, ["fired"]);
        sim.remove(&world.schedule).await;
        world.declare(past).await;
        assert_eq!(world.messages().await.len(), 2);
    });
}

#[test]
fn declaring_it_again_at_each_deploy_keeps_its_next_time_until_the_timing_changes() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(100, Overlap::Skip)).await;
        let first = world.next_at().await.unwrap();
        for text in ["wake", "wake", "new text"] {
            sim.advance(30 * SECOND).await;
            World::new(sim).await;
            world.declare(Schedule { text: Some(text.to_owned()), ..every(100, Overlap::Skip) }).await;
            assert_eq!(world.next_at().await, Some(first));
        }
        sim.advance(20 * SECOND).await;
        assert_eq!(world.messages().await[0].event.text, "new text");
        assert_eq!(world.next_at().await, Some(first + 100 * SECOND));

        world.declare(every(10, Overlap::Skip)).await;
        assert!(world.next_at().await.unwrap() <= sim.now() + 10 * SECOND);
    });
}

#[test]
fn with_every_worker_down_when_it_is_due_it_fires_once_late_and_records_the_misses() {
    for (expression, missed) in [("0 * * * * *", 0), ("*/5 * * * * *", 4)] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.declare(cron(expression)).await;
            let at = world.next_at().await.unwrap();
            // The successor waits out the lease, which takes 3 s.
            sim.crash_for((at + 18 * SECOND).since(sim.now())).await;
            sim.advance(2 * SECOND).await;
            let [due] = world.dues().await[..] else { panic!("not one firing") };
            assert_eq!((due.at, due.missed, world.messages().await.len()), (at, missed, 1));
            assert!(due.next_at.unwrap() > sim.now());
        });
    }
}

#[test]
fn after_a_year_an_interval_keeps_its_grid_and_a_cron_stops_counting() {
    let (at, year) = (Timestamp::default(), 365 * 86_400);
    let due = |schedule| Timing::of(&schedule).unwrap().due(at, at + (year + 1) * SECOND);
    let (interval, secondly) = (due(every(60, Overlap::Skip)), due(cron("* * * * * *")));
    assert_eq!((interval.missed, interval.next_at), (525_600, Some(at + (year + 60) * SECOND)));
    assert_eq!((secondly.missed, secondly.next_at), (limits::MISSED_COUNTED, Some(at + (year + 2) * SECOND)));
}

#[test]
fn firings_are_skipped_until_the_last_turn_has_ended_or_its_conversation_is_gone() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(10, Overlap::Skip)).await;
        sim.advance(35 * SECOND).await;
        world.end_turn().await;
        sim.advance(20 * SECOND).await;
        sim.remove(&world.conversation).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(world.history().await, ["fired", "skipped", "skipped", "fired", "skipped", "fired"]);
        assert_eq!(world.messages().await.len(), 1);
    });
}

#[test]
fn a_firing_does_not_bring_back_a_channels_thread_that_was_removed() {
    simulate(async |sim| {
        let world = World { conversation: sim.stream("conversations/slack/c"), ..World::new(sim).await };
        sim.append(&world.conversation, Message::new("hello")).await;
        world.declare(Schedule { channel: Some("slack".to_owned()), ..every(10, Overlap::Allow) }).await;
        sim.advance(15 * SECOND).await;
        sim.remove(&world.conversation).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(world.history().await, ["fired", "conversation_removed"]);
        assert!(world.messages().await.is_empty());
    });
}

#[test]
fn triggers_that_come_together_overlap_only_where_that_is_allowed() {
    for (overlap, second) in [(Overlap::Skip, "skipped"), (Overlap::Allow, "fired")] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            world.declare(every(100, overlap)).await;
            let next_at = world.next_at().await;
            sim.append_undelivered(&world.schedule, Firing { due: None }).await;
            world.trigger().await;
            assert_eq!(world.history().await, ["fired", second]);
            assert_eq!(world.next_at().await, next_at);
        });
    }
}

#[test]
fn a_bad_schedule_that_was_appended_raw_is_parked_and_harms_no_other() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let zoneless = Schedule { timezone: Some("Mars/Olympus".to_owned()), ..cron("* * * * *") };
        let mute = Schedule { text: None, ..once(sim.now()) };
        let bad =
            [cron("61 * * * *"), cron("0 0 30 2 *"), zoneless, every(0, Overlap::Skip), greeting(), mute];
        for schedule in bad {
            world.declare(schedule.clone()).await;
            let parked = sim.state::<Timetable>(&world.schedule).await.current.unwrap().parked;
            assert!(parked.is_some(), "{schedule:?}");
        }
        world.trigger().await;
        sim.append(&sim.stream("schedules/good"), once(sim.now() + MINUTE)).await;
        sim.advance(2 * MINUTE).await;
        assert_eq!((world.messages().await.len(), sim.owed().await.len()), (1, 0));

        world.declare(once(Timestamp::default())).await;
        assert_eq!(world.history().await, ["schedule_parked", "fired"]);
    });
}

#[test]
fn a_deleted_schedule_leaves_no_timer() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(60, Overlap::Skip)).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(sim.owed().await.len(), 1);
        sim.remove(&world.schedule).await;
        sim.advance(2 * MINUTE).await;
        assert!(sim.owed().await.is_empty() && world.messages().await.is_empty());
    });
}

#[test]
fn neither_waiting_nor_a_plain_turn_costs_a_request() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(3600, Overlap::Skip)).await;
        world.trigger().await;
        sim.advance(2 * MINUTE).await;
        let requests = sim.requests();
        sim.append(&world.conversation, Message::new("hello")).await;
        sim.advance(20 * MINUTE).await;
        assert_eq!(sim.requests(), requests);
    });
}

#[test]
fn a_schedule_that_fires_each_second_is_no_runaway_and_does_not_drift() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.declare(every(1, Overlap::Allow)).await;
        let (first, count) = (world.next_at().await.unwrap(), limits::RUNAWAY_BURST + 100);
        sim.advance(count * SECOND).await;
        assert_eq!(world.messages().await.len(), count as usize);
        assert_eq!(world.next_at().await, Some(first + count * SECOND));
    });
}
