//! Tests the commands for search, memory and a conversation's trusted context.

use serde_json::Value;

use super::User;
use crate::support::until;

impl User {
    /// Runs a command until its output holds a text, because the index follows the journal.
    async fn finds(&self, arguments: &[&str], text: &str) -> String {
        until(text, async || Some(self.run(arguments, "").await.out).filter(|out| out.contains(text))).await
    }
}

#[tokio::test]
async fn folders_conversations_and_memory_are_searched_and_no_result_controls_the_terminal() {
    let user = User::new().await;
    let _dev = user.dev(&[], Vec::new()).await;
    let documents = [
        ("returns.md", "# Returns\n\nParcels go back \u{1b}[2Jwithin a month."),
        ("scan.pdf", "%PDF-1.7 torn"),
    ];
    for (path, text) in documents {
        assert!(user.run(&["files", "put", path, "--folder", "handbook"], text).await.succeeded);
    }
    let found = user.finds(&["search", "parcel", "--folder", "handbook"], "within a month").await;
    assert!(found.starts_with("returns.md") && !found.contains('\u{1b}'), "{found}");
    let index = user.finds(&["files", "index", "--folder", "handbook"], "scan.pdf").await;
    assert!(index.contains("1 cannot be read"), "{index}");

    let context = ["--instructions", "Ann has the gold plan.", "--timezone", "Europe/Paris"];
    user.out(&[&["chat", "-c", "first", "--user", "ann", "My parcel is late"], &context[..]].concat()).await;
    user.out(&["chat", "-c", "second", "--user", "bob", "My parcel is wet"]).await;
    let set = user.out(&["conversations", "set", "first", "--timezone", "Asia/Tokyo", "--json"]).await;
    let set: Value = serde_json::from_str(&set).unwrap();
    assert_eq!([&set["instructions"], &set["timezone"]], ["Ann has the gold plan.", "Asia/Tokyo"]);
    let found = user.finds(&["search", "parcels", "--user", "bob"], "is wet").await;
    assert!(found.starts_with("second, turn ") && !found.contains("late"), "{found}");
    let filtered = ["conversations", "--search", "late", "--status", "succeeded", "--agent", "default"];
    assert!(!user.finds(&filtered, "first").await.contains("second"));
    assert!(!user.out(&["conversations", "--until", "2000-01-01"]).await.contains("first"));

    let show = ["memory", "show", "--user", "ann"];
    assert!(user.run(&["memory", "edit", "--user", "ann"], "Lives in Lyon.\nDrinks tea.\n").await.succeeded);
    user.out(&["memory", "edit", "--user", "ann", "Lyon", "Nice"]).await;
    user.out(&["memory", "edit", "--user", "ann", "Drinks tea.", ""]).await;
    let shown = user.out(&show).await;
    assert!(shown.lines().count() == 2 && shown.contains("Lives in Nice."), "{shown}");
    assert!(!user.out(&[&show[..], &["--tenant", "acme"]].concat()).await.contains("Nice"));
    user.finds(&["search", "living", "--memory", "--user", "ann"], "Lives in Nice.").await;
    user.out(&["memory", "delete", "--user", "ann"]).await;
    assert!(user.out(&show).await.starts_with("Nothing is remembered"));
    assert!(user.error(&["memory", "delete"]).await.contains("give --user"));
}
