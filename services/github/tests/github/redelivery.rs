//! These tests cover webhooks that never arrived.

use everturn_contracts::hook::Redelivery;
use everturn_fakes::github::{FakeGitHub, Fault};
use everturn_sdk::testkit::simulate;

use crate::world::{DAY, MINUTE, World};

#[test]
fn a_start_up_asks_once_for_each_delivery_that_never_arrived_oldest_first() {
    for connection in [FakeGitHub::connection, FakeGitHub::app_connection] {
        simulate(async |sim| {
            let world @ World { github, .. } = &World::with(sim, connection).await;
            let [too_old, lost, twice_lost, mended, fine] =
                [1, 2, 3, 4, 5].map(|number| github.say(number, "ann", "@helper?"));
            github.log_delivery(&too_old, 0);
            sim.crash_for(4 * DAY).await;
            for (webhook, status) in
                [(&lost, 0), (&twice_lost, 503), (&mended, 502), (&twice_lost, 0), (&mended, 200)]
            {
                github.log_delivery(webhook, status);
            }
            for _ in 0..150 {
                github.log_delivery(&fine, 200);
            }
            world.deploy().await;

            let asked = github.take_redeliveries();
            assert_eq!(asked, [lost, twice_lost]);
            for webhook in asked.iter() {
                github.log_delivery(webhook, 200);
            }
            sim.advance(MINUTE).await;
            world.stays_quiet().await;
            assert_eq!(github.take_redeliveries(), []);
        });
    }
}

#[test]
fn a_start_up_asks_again_while_the_gateway_is_down_but_not_for_ever() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        world.github.log_delivery(&world.github.say(1, "ann", "@helper?"), 0);
        world.github.fail_next("/deliveries", Fault::Drop);
        sim.advance(2 * MINUTE).await;
        sim.crash().await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(world.github.take_redeliveries().len(), 3);
        world.stays_quiet().await;
    });
}

#[test]
fn a_command_says_how_many_it_asked_for_or_why_it_could_not() {
    simulate(async |sim| {
        let (world, router) = (World::new(sim).await, sim.stream("hooks/github/hub/redeliveries"));
        world.github.log_delivery(&world.github.say(1, "ann", "@helper?"), 0);
        sim.append(&router, Redelivery {}).await;
        world.github.fail_next("/hooks", Fault::Status(403));
        sim.append(&router, Redelivery {}).await;
        let outcomes = world.outcomes::<Redelivery>(&router, |done| done.deliveries.to_string()).await;
        assert_eq!(outcomes, ["1", "github_forbidden"]);
    });
}
