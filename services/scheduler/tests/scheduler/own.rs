use everturn_contracts::{
    approval::{Needed, Reason},
    calls::{Origin, Target, ToolCall},
    conversation::Principal,
    task::Assigned,
    tool::ToolRef,
    trusted::TrustedContext,
};
use everturn_descriptor::built_in;
use everturn_scheduler_contract::limits;
use everturn_scheduler_contract::{
    Timetable,
    schedule::{CANCEL, DOMAIN, LIST, Owner, SET},
};
use everturn_sdk::{
    Outcome, Payload, Settled, Started, StreamId,
    testkit::{crash_at_every_step, simulate},
};
use serde_json::{Value, json};

use crate::world::{MINUTE, SECOND, World};

fn request(tool: &str, arguments: &Value) -> ToolCall {
    let source = ToolRef { name: tool.to_owned(), revision: built_in::REVISION, is_mounted: false };
    ToolCall {
        turns: vec![1],
        origin: Origin::Model { request: 1, index: 0 },
        tool: tool.to_owned(),
        arguments: Payload::new(arguments).unwrap(),
        target: Target::Function { domain: DOMAIN.to_owned(), tool: source },
        principal: Some(Principal { tenant: None, user: "u".to_owned() }),
        repeatable: true,
        doubted: Vec::new(),
        timeout_seconds: 600,
        approval: None,
        handling: Default::default(),
    }
}

/// Returns each settled call's result, or its error's code and message.
async fn answers(world: &World<'_>) -> Vec<Value> {
    let settled = world.sim.events::<Settled<ToolCall>>(&world.conversation).await;
    let answer = |outcome| match outcome {
        Outcome::<everturn_contracts::calls::ToolResult>::Succeeded(result) => result.text.parse().unwrap(),
        Outcome::Failed(fault) => json!(fault),
        other => panic!("a call ended as {other:?}"),
    };
    settled.into_iter().map(|settled| answer(settled.event.outcome)).collect()
}

async fn call(world: &World<'_>, tool: &str, arguments: Value) -> Value {
    world.sim.append(&world.conversation, request(tool, &arguments)).await;
    world.sim.advance(SECOND).await;
    answers(world).await.pop().unwrap()
}

fn hourly(name: impl ToString) -> Value {
    json!({"name": name.to_string(), "text": "look", "every_seconds": 3600})
}

fn set_by(world: &World, call: u64) -> StreamId {
    Owner { conversation: world.conversation.clone(), call }.schedule().unwrap()
}

#[test]
fn no_crash_or_replay_changes_what_setting_listing_and_cancelling_do() {
    crash_at_every_step(async |sim| {
        let world = World::new(sim).await;
        assert_eq!(
            call(&world, SET, json!({"name": "tea", "text": "pour", "in_seconds": 90})).await["name"],
            "tea"
        );
        call(&world, SET, json!({"name": "no", "text": "never", "in_seconds": 90})).await;
        assert_eq!(call(&world, CANCEL, json!({"name": "no"})).await["cancelled"], true);
        let listed = call(&world, LIST, json!({})).await;
        assert_eq!(
            Vec::from_iter(listed["schedules"].as_array().unwrap().iter().map(|it| &it["name"])),
            ["tea"]
        );
        sim.advance(2 * MINUTE).await;
        sim.replay(&[&world.conversation, &set_by(&world, 1)]).await;

        let [sent] = &world.messages().await[..] else { panic!("not one message") };
        assert_eq!(sent.event.text, "[Your schedule \"tea\" is due] pour");
        assert_eq!(sent.event.principal.as_ref().unwrap().user, "u");
    });
}

#[test]
fn calls_made_together_cannot_pass_the_quota_and_replacing_or_a_deletion_leaves_room() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for number in 0..limits::OWN_SCHEDULES + 2 {
            sim.append_undelivered(&world.conversation, request(SET, &hourly(number))).await;
        }
        sim.advance(5 * SECOND).await;
        let first = answers(&world).await;
        let refused = first.iter().filter(|answer| answer["code"] == "too_many_schedules");
        assert_eq!((first.len(), refused.count()), (limits::OWN_SCHEDULES + 2, 2));

        assert_eq!(call(&world, SET, hourly(0)).await, first[0]);
        sim.remove(&set_by(&world, 1)).await;
        assert_eq!(call(&world, SET, hourly("new")).await["name"], "new");
        assert_eq!(call(&world, SET, hourly(0)).await["code"], "too_many_schedules");
    });
}

#[test]
fn an_agent_that_sets_a_schedule_each_time_it_wakes_goes_on_once_a_minute() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for round in 0..limits::OWN_SCHEDULES + 2 {
            call(&world, SET, json!({"name": round.to_string(), "text": "again", "in_seconds": 1})).await;
            sim.advance(55 * SECOND).await;
            assert_eq!(world.messages().await.len(), round);
            sim.advance(5 * SECOND).await;
            assert_eq!(world.messages().await.len(), round + 1);
        }
        assert_eq!(sim.state::<Timetable>(&set_by(&world, 1)).await, Timetable::default());
    });
}

#[test]
fn what_an_agent_may_not_set_is_refused_with_the_reason() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        for (mut arguments, reason) in [
            (json!({"every_seconds": 59}), "every_seconds: must leave 60 s"),
            (json!({"cron": "0,1 0 0 1 1 *"}), "cron: must leave 60 s"),
            (json!({"cron": "0 9 * * *", "timezone": "Berlin"}), "timezone: "),
            (json!({"at": "2020-01-01T00:00:00Z"}), "at: has passed"),
            (json!({"in_seconds": 90, "every_seconds": 90}), "exactly one"),
        ] {
            (arguments["name"], arguments["text"]) = (json!("a"), json!("b"));
            let answer = call(&world, SET, arguments).await;
            assert!(answer["message"].as_str().unwrap().contains(reason), "{answer}");
        }
        assert_eq!(call(&world, CANCEL, json!({"name": "a"})).await["code"], "schedule_not_found");
        let parent = sim.stream("conversations/parent");
        sim.append(
            &world.conversation,
            Assigned {
                doubted: Vec::new(),
                parent,
                call: 1,
                depth: 1,
                steps: 1,
                knowledge: Vec::new(),
                is_private: false,
            },
        )
        .await;
        assert_eq!(call(&world, SET, hourly("a")).await["code"], "not_in_task");
    });
}

#[test]
fn a_call_that_waits_for_approval_does_not_start_or_delay_another() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let needed = Needed {
            reason: Reason::Tool,
            expires_at: sim.now() + MINUTE,
            user_may_approve: false,
            note: None,
        };
        sim.append(&world.conversation, ToolCall { approval: Some(needed), ..request(SET, &hourly("a")) })
            .await;
        assert_eq!(call(&world, LIST, json!({})).await["schedules"], json!([]));
        assert_eq!(sim.events::<Started<ToolCall>>(&world.conversation).await.len(), 1);
    });
}

#[test]
fn an_agents_schedule_goes_with_its_conversation_even_before_the_purge() {
    for is_purged in [true, false] {
        simulate(async |sim| {
            let world = World { conversation: sim.stream("conversations/slack/t"), ..World::new(sim).await };
            call(&world, SET, json!({"name": "a", "text": "b", "every_seconds": 60})).await;
            sim.advance(MINUTE).await;
            assert_eq!(world.messages().await.len(), 1);
            sim.remove(&world.conversation).await;
            match is_purged {
                true => sim.journal().stream(&world.conversation).purge_removed().await.unwrap(),
                false => sim.advance(MINUTE).await,
            }
            assert_eq!(sim.state::<Timetable>(&set_by(&world, 1)).await, Timetable::default());
            sim.advance(3 * MINUTE).await;
            assert!(world.messages().await.is_empty() && sim.owed().await.is_empty());
        });
    }
}

#[test]
fn a_cron_expression_is_read_in_the_conversations_zone_unless_the_call_names_one() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let timezone = Some("Asia/Tokyo".to_owned());
        sim.append(&world.conversation, TrustedContext { instructions: None, timezone }).await;
        for (zone, in_utc) in [(None, "T00:00:00"), (Some("Asia/Kolkata"), "T03:30:00")] {
            let wanted = json!({"name": "tea", "text": "pour", "cron": "0 9 * * *", "timezone": zone});
            let set = call(&world, SET, wanted).await;
            assert!(set["next_at"].as_str().unwrap().contains(in_utc), "{set}");
        }
        assert_eq!(call(&world, SET, hourly("plain")).await["name"], "plain");
    });
}
