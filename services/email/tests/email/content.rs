//! These tests cover what the model reads of a mail.

use everturn_email_contract::limits;
use everturn_fakes::mail::proven;
use everturn_sdk::testkit::simulate;

use crate::world::{ANN, World, hello};

#[test]
fn html_and_other_charsets_become_text() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let encoded =
            |charset| format!("text/plain; charset={charset}\nContent-Transfer-Encoding: quoted-printable");
        for (kind, body, read) in [
            (encoded("iso-8859-1"), "Gr=FC=DFe", "Grüße"),
            (encoded("shift_jis"), "=93=FA=96=7B", "日本"),
            (
                "text/html".to_owned(),
                "<style>p{}</style>one<div>a &amp; <b>b</b></div><div>c<br/>d</div>",
                "one\na & b\nc\nd",
            ),
        ] {
            let thread = world.deliver(proven(ANN, &format!("Content-Type: {kind}\n\n{body}"))).await;
            assert_eq!(world.heard(&thread).await, [read]);
        }
    });
}

#[test]
fn quoted_history_is_trimmed_from_a_reply_and_kept_in_a_first_mail() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        let html = "Content-Type: text/html\n\n<div>Yes.</div><div>Today agent@desk.test wrote:</div><blockquote type=cite>old</blockquote>";
        world.deliver(proven(ANN, &format!("In-Reply-To: <one@home.test>\n{html}"))).await;
        assert_eq!(world.heard(&thread).await, ["one", "Yes."]);
        let forwarded = world.deliver(proven(ANN, html)).await;
        assert_eq!(world.heard(&forwarded).await, ["Yes.\nToday agent@desk.test wrote:\n\n> old"]);
    });
}

#[test]
fn an_attachment_goes_to_a_blob_and_what_is_past_a_limit_leaves_a_note() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let file = "Content-Type: application/pdf; name=a.pdf\nContent-Transfer-Encoding: base64\n\nJVBERg==";
        let mixed = format!("Content-Type: multipart/mixed; boundary=b\n\n--b\n\nsee\n--b\n{file}\n--b--");
        let thread = world.deliver(proven(ANN, &mixed)).await;
        let message = world.messages(&thread).await.remove(0);
        assert_eq!(message.principal.unwrap().user, format!("email:{ANN}"));
        assert_eq!((&*message.files[0].name, &*message.files[0].media_type), ("a.pdf", "application/pdf"));
        let stream = sim.journal().stream(&world.stream(&thread));
        assert_eq!(stream.blob(&message.files[0].blob).await.unwrap().unwrap(), "%PDF");

        let nested = |depth| "Content-Type: message/rfc822\n\n".repeat(depth) + "Subject: x\n\nx";
        assert!(world.deliver(proven(ANN, &nested(limits::MAIL_PARTS))).await.starts_with("desk:"));
        let long = format!("\n{}", "é".repeat(limits::MAIL_TEXT_BYTES));
        let html = format!("Content-Type: text/html\n\n{}", "<p></p>".repeat(100_000));
        for (rest, note) in [(nested(20_000), "too many parts.]"), (long, "too long.]"), (html, "too long.]")]
        {
            let thread = world.deliver(proven(ANN, &rest)).await;
            assert!(world.heard(&thread).await[0].ends_with(note));
        }
    });
}
