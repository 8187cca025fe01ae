//! A project's limits on messages hold for its schedules.

use everturn_contracts::{
    conversation::{Message, Principal},
    project::{self, Limits, Project},
    tenant::Tenant,
};
use everturn_scheduler_contract::schedule::{Overlap, Schedule};
use everturn_sdk::{
    StreamId,
    testkit::{Sim, crash_at_every_step, simulate},
};

use crate::world::{MINUTE, SECOND, World, every, greeting};

async fn limit(sim: &Sim, limits: Limits) {
    sim.append(&project::stream("default").unwrap(), Project { limits, ..Project::default() }).await;
}

#[test]
fn by_default_only_the_operators_schedules_may_queue_more_than_a_hundred_messages() {
    simulate(async |sim| {
        let home = World::new(sim).await;
        let in_shop = |path| StreamId::parse("shop", path).unwrap();
        let shop = World { sim, schedule: in_shop("schedules/s"), conversation: in_shop("conversations/c") };
        for world in [&home, &shop] {
            world.declare(every(1, Overlap::Allow)).await;
        }
        sim.advance(2 * MINUTE).await;
        assert!(home.messages().await.len() > 110);
        assert_eq!(shop.messages().await.len(), 100);

        shop.end_turn().await;
        sim.advance(2 * MINUTE).await;
        assert_eq!(shop.messages().await.len(), 101);
        assert_eq!(shop.history().await, ["fired"; 101]);
    });
}

#[test]
fn firings_wait_for_the_projects_rate_whether_they_send_or_are_skipped() {
    for overlap in [Overlap::Allow, Overlap::Skip] {
        simulate(async |sim| {
            let world = World::new(sim).await;
            limit(sim, Limits { messages_per_minute: Some(3), ..Limits::default() }).await;
            world.declare(every(1, overlap)).await;
            sim.advance(50 * SECOND).await;
            assert_eq!(world.history().await.len(), 3);
            sim.advance(MINUTE).await;
            assert_eq!(world.history().await.len(), 6);
        });
    }
}

#[test]
fn a_schedule_that_acts_for_a_user_keeps_to_the_rate_of_the_users_tenant() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        sim.append(&sim.stream("tenants/acme"), Tenant { messages_per_minute: Some(2), ..Tenant::default() })
            .await;
        let principal = Some(Principal { tenant: Some("acme".to_owned()), user: "ann".to_owned() });
        world.declare(Schedule { principal, ..every(1, Overlap::Allow) }).await;
        sim.advance(50 * SECOND).await;
        assert_eq!(world.messages().await.len(), 2);
    });
}

#[test]
fn no_crash_makes_a_firing_wait_for_the_room_that_its_own_message_took() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        limit(sim, Limits { queued_messages: Some(1), ..Limits::default() }).await;
        world.declare(Schedule { every_seconds: Some(3600), ..greeting() }).await;
        world.trigger().await;
        sim.advance(MINUTE).await;
        assert_eq!(world.history().await, ["fired"]);
        assert_eq!(sim.events::<Message>(&world.conversation).await.len(), 1);
    });
}
