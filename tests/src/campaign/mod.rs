//! The fault campaign: an installation on three brokers, under load, while its parts are made to fail.
//!
//! It is judged from outside, by what clients were told and what the vendors received.
//! A seed fixes the faults, though not the timing of anything else.

mod evidence;
mod faults;
mod gateways;
mod judges;
mod load;
mod searches;
mod summary;
mod topology;
mod user_workers;
mod vendors;

use std::env;
use std::io::{self, Write};
use std::panic::AssertUnwindSafe;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::join_all;
use tokio::time::Instant;

use self::evidence::Evidence;
use self::faults::Round;
use self::gateways::Gateways;
use self::load::Load;
use self::topology::Topology;
use self::user_workers::UserWorkers;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_through_every_kind_of_fault() {
    campaign(0, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes many minutes: run scripts/campaign.sh"]
async fn the_promises_hold_through_a_long_campaign() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (faults, seed) = (setting("EVERTURN_CAMPAIGN_FAULTS", 200), setting("EVERTURN_CAMPAIGN_SEED", 1));
    // Dropping the campaign removes its containers, which dying of the signal would not.
    tokio::select! {
        () = campaign(faults as usize, seed) => {}
        _ = tokio::signal::ctrl_c() => panic!("interrupted"),
    }
}

/// Inflicts every kind of fault, and then more until there have been `faults`.
async fn campaign(faults: usize, seed: u64) {
    let topology = Topology::launch().await;
    if !topology.has_containers() {
        announce("NOTE: the campaign runs on child processes, so it cuts no network and fills no disk");
    }
    let rounds = faults::schedule(faults, seed, topology.has_containers());
    let outcome = AssertUnwindSafe(run(&topology, &rounds, seed)).catch_unwind().await;
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("campaign-{faults}-{seed}"));
    topology.save_logs(&logs).await;
    if let Err(error) = outcome {
        panic!("the campaign with seed {seed} failed: {error:#}\nlogs are in {}", logs.display());
    }
}

async fn run(topology: &Topology, rounds: &[Round], seed: u64) -> Result<()> {
    let began = Instant::now();
    topology.healthy().await?;
    topology.vendors.declare(&Gateways::new(topology.gateway_urls(), 0)).await?;
    let user_workers = UserWorkers::start(topology.gateway_urls(), &topology.vendors);
    let load = Load::start(topology.gateway_urls(), &topology.vendors.slack);
    recovery(topology, &load).await.context("before any fault")?;
    let mut struck = Ok(0);
    for (index, round) in rounds.iter().enumerate() {
        let names = round.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        println!("{:6.1} s  round {}/{}: {names}", began.elapsed().as_secs_f64(), index + 1, rounds.len());
        let surviving = async {
            // Each fault is undone, even if another goes wrong.
            let inflicted = join_all(round.iter().map(|fault| faults::inflict(topology, fault))).await;
            inflicted.into_iter().collect::<Result<()>>()?;
            recovery(topology, &load).await
        };
        struck =
            surviving.await.map(|()| index + 1).with_context(|| format!("round {} ({names})", index + 1));
        if let Err(error) = &struck {
            // The judges may still show what went wrong.
            println!("{error:#}");
            break;
        }
    }

    user_workers.calm();
    let mut told = load.stop().await;
    told.wrong_answers.extend(user_workers.wrong_answers());
    let evidence =
        Evidence::gather(&Gateways::new(topology.gateway_urls(), 0), &topology.vendors, told).await?;
    let verdicts = judges::judge(&evidence, rounds.len());
    for (charge, cases) in &verdicts {
        cases.iter().take(10).for_each(|case| println!("{charge}: {case}"));
    }
    struck?;
    announce(&summary::summary(seed, began.elapsed(), rounds, &evidence, &verdicts));
    let upheld: Vec<_> =
        verdicts.iter().filter(|(_, cases)| !cases.is_empty()).map(|(charge, _)| charge).collect();
    ensure!(upheld.is_empty(), "the judges found {upheld:?}");
    Ok(())
}

/// Waits until the installation is healthy and working again. Doing so after each round shows which round caused a
/// hang, and gives the next faults work to disturb.
async fn recovery(topology: &Topology, load: &Load) -> Result<()> {
    topology.healthy().await?;
    tokio::try_join!(load.progress(), topology.vendors.next_payment()).map(drop)
}

/// Prints a note. Unlike `println!`, this is not captured by the test runner.
fn announce(text: &str) {
    io::stderr().write_all(format!("\n{text}\n").as_bytes()).unwrap();
}
