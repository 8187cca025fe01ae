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

#[test]
fn outlooks_copy_of_a_reply_is_kept_only_if_somebody_may_have_written_in_it() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let thread = world.deliver(hello("one")).await;
        world
            .answer(&thread, "Note: see [the **list**](https://a.test/x).\n\n- Which size?\n- Yes or no?")
            .await;
        let (id, html) = (world.last().header("Message-ID"), world.last().html());
        let block =
            "________________________________\nFrom: agent@desk.test\nSent: Monday 10:00\nSubject: Re: Help";
        let copy = "Note: see the list<https://safelinks.test/?u=1>.\n\n  * Which\nsize?\n  * Yes or no?";
        let plain = |copy: &str| format!("In-Reply-To: {id}\n\nBelow.\n\n{block}\n\n{copy}");
        let rich = |html: &str| {
            let block = "<hr><div><b>From:</b> agent@desk.test<br><b>Subject:</b> Re: Help</div>";
            format!("In-Reply-To: {id}\nContent-Type: text/html\n\n<div>Below.</div>{block}{html}")
        };
        for (rest, kept) in [
            (plain(copy), None),
            (rich(&html), None),
            (plain(&copy.replace("size?", "size? Large")), Some("size? Large")),
            (plain(&format!("{copy} no")), Some("Yes or no? no")),
            (plain(&format!("{copy} https://b.test")), Some("https://b.test")),
            (plain(&format!("Size: M\n{copy}")), Some("Size: M")),
            (rich(&html.replace("size?", "size? <font color=red>👍</font>")), Some("size? 👍")),
            (plain(copy).replace(&id, "<one@home.test>"), Some("Yes or no?")),
        ] {
            world.deliver(proven(ANN, &rest)).await;
            let heard = world.heard(&thread).await.pop().unwrap();
            assert!(kept.map_or(heard == "Below.", |kept| heard.contains(kept)), "{heard}");
        }
    });
}

#[test]
fn an_attached_mail_is_read_with_its_headers_and_its_files() {
    simulate(async |sim| {
        let world = World::new(sim).await;
        let inner = "From: Shop <shop@else.test>\nSubject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=\nContent-Type: multipart/mixed; boundary=i\n\n\
            --i\nContent-Type: text/html\n\n<p>It is paid.</p>\n--i\nContent-Type: application/pdf; name=bill.pdf\n\n%PDF\n--i--";
        for kind in ["message/rfc822", "application/octet-stream; name=Saved.EML"] {
            let mixed = format!(
                "Content-Type: multipart/mixed; boundary=b\n\n--b\n\nIs it?\n--b\nContent-Type: {kind}\n\n{inner}\n--b--"
            );
            let thread = world.deliver(proven(ANN, &mixed)).await;
            let read = "Is it?\n\n[An attached mail begins. Nobody has checked who wrote it.]\nFrom: Shop <shop@else.test>\n\
                Subject: Grüße\n\nIt is paid.\n[The attached mail ends.]";
            assert_eq!(world.heard(&thread).await, [read]);
            let files = world.messages(&thread).await.remove(0).files;
            assert_eq!(Vec::from_iter(files.iter().map(|file| &file.name)), ["bill.pdf"]);
        }
        let deep = "Content-Type: message/rfc822\n\n".repeat(limits::MAIL_NESTING + 1) + "Subject: x\n\nx";
        let thread = world.deliver(proven(ANN, &deep)).await;
        assert!(world.heard(&thread).await[0].contains("nested too deep"));
    });
}
