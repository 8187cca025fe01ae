#![allow(clippy::unwrap_used)]

use std::process::Command;

/// A debug build of clap checks a command's arguments for clashes only when that command is used.
#[test]
fn every_command_has_help_that_shows_no_secret() {
    let commands = "dev,chat,apply,conversations,stream read,stream tail,stream append,fleet,verify,serve gateway,serve agent,serve tools,\
        serve projects,serve email,serve github,redeliver,serve slack,serve telegram,approvals approve,calls resolve,secrets set,tokens issue,projects create,conversations pause,\
        serve scheduler,schedule next,schedule trigger,bench schedules,\
        serve workers,serve evals,serve workspace,files list,files put,files mount,files index,search,memory edit,conversations set,\
        serve devices,devices enrol,webhooks resume,notifications,\
        backup,restore,erase,stream export,stream import,bench,bench turns,bench failover,bench cold,bench growth,completions,\
        erasures export,erasures apply,keys,keys abandon,doctor,tokens resume,kubernetes-secret,fork,processors,state,events,\
        serve evals,eval,datasets add,datasets import,promote,bench evals";
    let secrets = [
        "EVERTURN_TOKEN",
        "EVERTURN_NATS_URL",
        "EVERTURN_NATS_TOKEN",
        "OPENAI_API_KEY",
        "EXPO_ACCESS_TOKEN",
        "EVERTURN_SECRET_KEY",
    ]
    .map(|name| (name, "hush"));
    for command in commands.split(',') {
        let output = Command::new(env!("CARGO_BIN_EXE_everturn"))
            .args(command.split(' '))
            .arg("--help")
            .envs(secrets)
            .output()
            .unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(
            help.contains(&format!("Usage: everturn {command}")) && !help.contains("hush"),
            "{command}: {help}"
        );
    }
}
