//! One project's calls and scripts beside another's.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::Duration,
};

use everturn_sdk::{StreamId, Timestamp, WorkerSettings, testkit::simulate};
use serde_json::json;

use crate::world::{Act, MINUTE, URL, World, call_of, gist, keyring, tool};

#[test]
fn a_project_whose_tool_calls_hang_holds_up_no_call_of_another() {
    simulate(async |sim| {
        let settings = WorkerSettings { max_attempts: 16, ..WorkerSettings::default() };
        let world = World::deploy(sim, keyring(), settings).await;
        let loud = |path| StreamId::parse("loud", path).unwrap();
        let hanging = tool(json!({"kind": "http", "url": URL}));
        let revision = sim.append(&loud("tools/hang"), hanging.clone()).await;
        world.script((0..12).map(|_| Act::Take(60 * MINUTE)));
        for _ in 0..32 {
            sim.append_undelivered(&loud("conversations/c"), call_of("hang", revision, &hanging, json!({})))
                .await;
        }
        sim.settle().await;
        assert_eq!(world.requests().len(), 12);

        let call = world.request(&world.refund(json!({})).await).await;
        assert_eq!(world.outcome(call).await.map(gist).as_deref(), Some(r#"{"cents":5}"#));
    });
}

#[test]
fn a_script_that_runs_for_long_gets_a_lower_priority() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_everturn-tools"));
    command.arg("--run-one-script").process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut engine = command.spawn().unwrap();
    let (now, time) = (Timestamp::default(), MINUTE);
    let input = json!({"source": "for (;;);", "arguments": "{}", "results": [], "now": now, "seed": vec![1; 16], "time": time});
    engine.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    // A group's priority is the highest of any thread in it.
    let group = Some(rustix::process::Pid::from_child(&engine));
    while rustix::process::getpriority_pgrp(group).unwrap() < 10 {
        assert!(engine.try_wait().unwrap().is_none(), "the script ended at its usual priority");
        std::thread::sleep(Duration::from_millis(20));
    }
    engine.kill().unwrap();
    engine.wait().unwrap();
}
