//! These tests run email end to end, with real processes, a real broker and fake mail servers.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_email_contract::limits;
use everturn_fakes::{
    FakeModel, Reply,
    mail::{FakeMail, Fault, PASSWORD, Sent, WEBHOOK_SECRET, proven},
};
use reqwest::Method;
use serde_json::json;
use tokio::process::Command;

use crate::support::{
    api::{TOKEN, answer},
    brokers::Brokers,
    installation::Installation,
    program::{Program, command},
    until,
};

const ANN: &str = "ann@home.test";
const ROUTER: &str = "streams/hooks/email/desk/inbox";

async fn site() -> Installation {
    Installation { brokers: Brokers::single().await, model: FakeModel::start().await }
}

fn keyed(site: &Installation, service: &str) -> Command {
    let mut command = site.command(&format!("everturn-{service}"));
    command.env("EVERTURN_SECRET_KEY", BASE64_STANDARD.encode([7; 32]));
    command
}

async fn sent(mail: &FakeMail, index: usize) -> Sent {
    until("a reply", async || mail.sent().get(index).cloned()).await
}

#[tokio::test]
async fn a_webhook_that_came_while_the_domain_was_down_is_answered_once_and_erased_whole() {
    let (site, mail) = (site().await, FakeMail::start().await);
    let (_agent, (_gateway, api)) = (site.agent(), Installation::serve(&mut keyed(&site, "gateway")).await);
    api.put("connections/desk", mail.connection()).await;
    let hook = || api.http.post(format!("{}/hooks/default/desk", api.url));
    let post =
        async |secret: &str, body: &str| answer(hook().bearer_auth(secret).body(body.to_owned())).await.0;
    let blobs = async || site.blobs().await;
    let file = "Content-Disposition: attachment; filename=marker.txt\n\nmarker in a file";
    let body =
        format!("Content-Type: multipart/mixed; boundary=b\n\n--b\n\nmarker in the body\n--b\n{file}\n--b--");
    let raw = proven(ANN, &format!("Message-ID: <marker@home.test>\nSubject: marker\n{body}"));

    assert_eq!((post("wrong", &raw).await, post(WEBHOOK_SECRET, "{}").await), (401, 400));
    let oversized = hook().bearer_auth(WEBHOOK_SECRET).body(raw.clone() + &"x".repeat(limits::MAIL_BYTES));
    // The gateway may hang up while the body is still being sent.
    assert!(oversized.send().await.map_or(true, |response| response.status() == 413));
    assert_eq!(blobs().await, 0);
    assert_eq!((post(WEBHOOK_SECRET, &raw).await, post(WEBHOOK_SECRET, &raw).await), (200, 200));

    let worker = Program::spawn(&mut keyed(&site, "email"));
    assert!(sent(&mail, 0).await.text().contains("marker in the body"));
    assert!(site.model.requests()[0].body.to_string().contains("marker in a file"));
    let ids = api.each("conversations", "id").await;
    let conversation = format!("conversations/{}?channel=email", ids[0].as_str().unwrap());
    until("the reply to be settled", async || (mail.commands("QUIT") == 1).then_some(())).await;
    assert_eq!(answer(api.request(Method::DELETE, &conversation)).await.0, 204);
    assert_eq!(post(WEBHOOK_SECRET, &raw).await, 200);
    until("every blob to be purged", async || (blobs().await == 0).then_some(())).await;
    assert_eq!(answer(api.request(Method::GET, &conversation)).await.0, 404);
    let left = api.get(ROUTER).await.to_string() + &worker.output();
    assert!(
        left.contains("hook/delivery-settled") && !left.contains("marker") && !left.contains(ANN),
        "{left}"
    );
    assert_eq!((ids.len(), mail.sent().len()), (1, 1));
}

#[tokio::test]
async fn a_mailbox_has_one_reader_and_a_killed_workers_reply_is_sent_again_under_its_id() {
    let (site, mail) = (site().await, FakeMail::start().await);
    let (_agent, (gateway, api)) = (site.agent(), Installation::serve(&mut keyed(&site, "gateway")).await);
    let mut connection = mail.connection();
    (connection["imap_url"], connection["password"]) = (mail.imap_url().into(), "a wrong password".into());
    mail.hold_old(proven(ANN, "\nold"));
    api.put("connections/desk", connection.clone()).await;
    let mut first = Program::spawn(&mut keyed(&site, "email"));
    first.says("IMAP, LOGIN: the server refused").await;
    let shown = api.get("connections/desk").await;
    assert!(
        shown["status"] == "failing" && shown["problems"]["receiving"]["code"] == "login_refused",
        "{shown}"
    );
    assert_eq!(api.each("connections", "status").await, ["failing"]);
    let doctor = async || {
        let mut everturn = command("everturn");
        let output =
            everturn.arg("doctor").env("EVERTURN_URL", &api.url).env("EVERTURN_TOKEN", TOKEN).output().await;
        let said = String::from_utf8(output.unwrap().stdout).unwrap();
        said.lines().find(|line| line.split_whitespace().nth(1) == Some("connections")).unwrap().to_owned()
    };
    let said = doctor().await;
    assert!(said.starts_with("FAILED") && said.contains("desk in the project default, receiving"), "{said}");
    connection["password"] = PASSWORD.into();
    api.put("connections/desk", connection).await;
    first.says("watching the mailbox").await;

    mail.fail_next(Fault::TakeThenHang);
    mail.receive(proven(ANN, "Subject: Help\n\none"));
    let reply = sent(&mail, 0).await;
    assert!(doctor().await.ends_with("working: 1; not used yet: 0"));
    first.kill().await;
    mail.receive(proven(ANN, &format!("To: {}\n\ntwo", reply.header("Reply-To"))));
    let others = [(); 2].map(|()| Program::spawn(&mut keyed(&site, "email")));
    assert_eq!(sent(&mail, 1).await.header("Message-ID"), reply.header("Message-ID"));
    let answer = async || mail.sent().into_iter().find(|sent| sent.text().ends_with("two"));
    until("the second answer", answer).await;
    api.owned_by("email", 2).await;
    until("one session", async || (mail.sessions() == 1).then_some(())).await;
    assert_eq!((api.each("conversations", "id").await.len(), site.model.requests().len()), (1, 2));

    let mut seen = [&first, &others[0], &others[1], &gateway].map(Program::output).concat();
    for path in [ROUTER, "connections/desk"] {
        seen += &api.get(path).await.to_string();
    }
    assert!(!seen.contains("a wrong password") && !seen.contains("fake mail"), "{seen}");
}

#[tokio::test]
async fn an_agents_question_goes_out_by_mail_and_the_answer_fits_its_schema() {
    let (site, mail) = (site().await, FakeMail::start().await);
    let (_agent, (_gateway, api)) = (site.agent(), Installation::serve(&mut keyed(&site, "gateway")).await);
    api.put("agents/default", json!({"tools": ["ask_user"]})).await;
    let mut connection = mail.connection();
    connection["imap_url"] = mail.imap_url().into();
    api.put("connections/desk", connection).await;
    let schema = json!({"type": "object", "properties": {"seats": {"type": "integer"}}});
    site.model.script(Reply::call("ask_user", json!({"question": "How many?", "schema": schema})));
    site.model.script(Reply::text("Booked."));
    let _worker = Program::spawn(&mut keyed(&site, "email"));
    mail.receive(proven(ANN, "Subject: A table\n\nBook one."));
    let question = sent(&mail, 0).await;
    assert_eq!(question.text(), "How many?\n\nPlease answer with a whole number.");

    let copy = format!("From: agent@desk.test\nSubject: Re: A table\n\n{}", question.text());
    mail.receive(proven(ANN, &format!("In-Reply-To: {}\n\n4\n\n{copy}", question.header("Message-ID"))));
    assert_eq!(sent(&mail, 1).await.text(), "Booked.");
    let messages = site.model.requests()[1].body["messages"].clone();
    assert_eq!(messages.as_array().unwrap().last().unwrap()["content"], r#"{"seats":4}"#);
}
