use clap::Parser;

/// Everturn's scheduler domain: fires schedules.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    scheduler: everturn_scheduler::SchedulerSettings,
    #[command(flatten)]
    worker: everturn_service::WorkerOptions,
}

fn main() -> std::process::ExitCode {
    let Command { process, scheduler, worker } = everturn_service::parse();
    everturn_service::main("everturn-scheduler", process, async |process| {
        everturn_scheduler::run(process, scheduler, &worker).await
    })
}
