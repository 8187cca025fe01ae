use std::fs;

use everturn_fakes::{FakeModel, Reply};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;

use super::User;
use crate::support::{brokers::Port, program::Program, until};

async fn broker_is_gone(user: &User, folder: &str) {
    let url = fs::read_to_string(user.home.path().join(folder).join("nats-url")).unwrap();
    let address = url.rsplit('@').next().unwrap();
    until("the broker to end", async || TcpStream::connect(address).await.err()).await;
}

#[tokio::test]
async fn the_next_steps_run_as_pasted_and_the_demo_model_says_what_it_is() {
    let user = User::new().await;
    assert!(user.error(&["chat", "hi"]).await.contains("start `everturn dev`"));
    let (mut dev, _) = user.dev(&["--data-dir", "my data"], Vec::new()).await;
    dev.says("OPENAI_BASE_URL").await;
    let steps = dev.output();
    let steps: Vec<_> =
        steps.lines().filter(|line| line.starts_with("  ") && !line.contains("EVERTURN_MODEL=")).collect();
    assert_eq!(steps.len(), 2);
    for step in steps {
        let pasted = tokio::process::Command::new("sh")
            .args(["-c", step])
            .current_dir("/")
            .env("NO_PROXY", "*")
            .output()
            .await
            .unwrap();
        assert!(String::from_utf8(pasted.stdout).unwrap().contains("built-in demo model"), "{step}");
    }
    assert!(
        user.out(&["chat", "again"]).await.contains("1 earlier message"),
        "it finds the address and the token by itself"
    );
    assert!(user.error(&["dev", "--data-dir", "my data"]).await.contains("already running"));
    let elsewhere = user.error(&["chat", "--url", "http://127.0.0.1:1", "hi"]).await;
    assert!(elsewhere.contains("no token for"), "the local token goes nowhere else: {elsewhere}");

    dev.signal(Signal::INT);
    assert!(dev.ended().await.success());
    broker_is_gone(&user, "my data").await;
}

#[tokio::test]
async fn after_kill_9_the_conversation_goes_on_and_a_cut_reply_is_completed() {
    let (user, model) = (User::new().await, FakeModel::start().await);
    let environment = || [model.env(), vec![("EVERTURN_MODEL", "anthropic/fake".to_owned())]].concat();
    // Nothing may take the port while `dev` is down.
    let port = Port::reserve();
    let arguments = ["--data-dir", "data", "--listen", &format!("127.0.0.1:{}", port.number)];
    let (mut dev, _) = user.dev(&arguments, environment()).await;
    assert_eq!(user.out(&["chat", "one"]).await, "echo: one\n");
    model.script(Reply::stream().delta("echo: ").hang());
    let mut chat = Program::spawn(&mut user.command(&["chat", "two"]));
    chat.says("echo: ").await;

    dev.kill().await;
    broker_is_gone(&user, "data").await;
    let (_dev, _) = user.dev(&arguments, environment()).await;
    assert!(chat.ended().await.success());
    assert!(
        chat.output().ends_with("two\n") && chat.output().matches("echo: ").count() == 1,
        "{}",
        chat.output()
    );
    assert_eq!(user.run(&["chat"], "\u{feff}three\r\n\r\nfour").await.out, "echo: three\necho: four\n");
    assert_eq!(model.requests().pop().unwrap().messages.len(), 7);
    assert!(user.out(&["verify"]).await.contains("4 settled, 0 open"));
}

#[tokio::test]
async fn ctrl_c_in_a_chat_cancels_the_turn_and_a_failed_turn_is_an_error() {
    let (user, model) = (User::new().await, FakeModel::start().await);
    let _dev =
        user.dev(&[], [model.env(), vec![("EVERTURN_MODEL", "openai/fake".to_owned())]].concat()).await;
    model.script(Reply::stream().delta("endless").hang());
    let mut chat = Program::spawn(&mut user.command(&["chat", "one"]));
    chat.says("endless").await;
    chat.signal(Signal::INT);
    assert!(!chat.ended().await.success() && chat.output().contains("was cancelled"));
    model.script(Reply::status(401));
    assert!(user.error(&["chat", "two"]).await.contains("(model_unauthorized)"));
}

#[tokio::test]
async fn a_broker_that_dies_is_started_again_and_an_empty_variable_counts_as_unset() {
    let user = User::new().await;
    let (dev, _) = user.dev(&["--data-dir", "data"], vec![("EVERTURN_MODEL", String::new())]).await;
    user.out(&["chat", "one"]).await;
    let broker = fs::read_to_string(user.home.path().join("data/nats/run/nats-server.pid")).unwrap();
    kill_process(Pid::from_raw(broker.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    dev.says("starting the broker again").await;
    until("the broker to be back", async || user.run(&["conversations"], "").await.succeeded.then_some(()))
        .await;
    assert!(user.out(&["chat", "two"]).await.contains("1 earlier message"));
}
