//! The crate `rowcall` as a program's dependency.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::path::{Path, PathBuf};

use rowcall::sqlx::{self, Connection as _, MySqlConnection, PgConnection, SqliteConnection};
use rowcall::{Event, SubmitError};
use rowcall_testkit::{Kind, Project, assert_mentions, on_databases, on_every_database};

on_every_database!(an_event_commits_with_the_callers_transaction);
on_databases!([sqlite]: a_program_gets_the_whole_command_line, the_submitting_example_submits_once);

fn example(name: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_BIN_EXE_rowcall")).with_file_name("examples").join(name);
    assert!(program.exists(), "build the examples first: cargo build --workspace --examples");
    program
}

fn a_program_gets_the_whole_command_line(p: &Project) {
    p.write("interest.toml", include_str!("../../examples/own_tasks.toml"));
    let own = |args: &[&str]| p.spawn(&mut p.program(example("own_tasks"), args)).wait();
    let run = |rate| own(&["run", "interest.toml", "--event-id", "e", "-p", rate]);
    assert_mentions(
        &run("rate=many").exits(1),
        &["'rate' cannot be 'many'", "own_tasks restart e"],
    );
    assert_mentions(&run("rate=30").exits(1), &["30% cannot be right"]);
    assert_mentions(&run("rate=3").ok(), &["interest=4950;2400", "total=7350"]);
    assert_mentions(&own(&["logs", "e", "accrue[south]"]).ok(), &["south holds 80000 cents"]);
}

fn the_submitting_example_submits_once(p: &Project) {
    let file = p.url.strip_prefix("sqlite://").unwrap();
    let submit = || p.spawn(&mut p.program(example("submit_in_transaction"), &[file])).wait().ok();
    assert_eq!(
        [submit(), submit()],
        ["close-2025 is submitted\n", "close-2025 was submitted before\n"]
    );
    assert_eq!(p.rows("SELECT nodemapid, params FROM bt_events"), ["annual-report|year=2025"]);
}

fn an_event_commits_with_the_callers_transaction(p: &Project) {
    p.map("m").step("a", "WORK");
    p.sql("CREATE TABLE orders (id INTEGER)");
    let url = if p.kind == Kind::Sqlite {
        p.url.clone()
    } else {
        let user = p.create_user();
        for table in ["bt_events", "orders"] {
            p.sql(&format!("GRANT INSERT ON {table} TO {}", p.grantee()));
        }
        user.url
    };
    let event = |id: &str| Event::new("m").id(id).param("note", "a,\"b\"");
    let time = |text: &str| text.parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    macro_rules! submit_through {
        ($driver:ty) => {
            async {
                let mut connection = <$driver>::connect(&url).await.unwrap();
                let mut tx = connection.begin().await.unwrap();
                assert!(event("undone").submit(&mut tx).await.unwrap());
                tx.rollback().await.unwrap();

                let mut tx = connection.begin().await.unwrap();
                let first = event("kept").weight(2).priority(-3).description("年报");
                assert!(first.runat(time("1960-01-01T00:00:00Z")).submit(&mut tx).await.unwrap());
                assert!(!event("kept").submit(&mut *tx).await.unwrap());
                let unfit = event(&"x".repeat(201)).submit(&mut tx).await;
                assert!(matches!(unfit, Err(SubmitError::Unfit(_))));
                sqlx::query("INSERT INTO orders VALUES (1)").execute(&mut *tx).await.unwrap();
                tx.commit().await.unwrap();

                let later = event("later").runat(time("2037-06-01T12:00:00Z"));
                assert!(later.submit(&mut connection).await.unwrap());
            }
        };
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    match p.kind {
        Kind::Sqlite => runtime.block_on(submit_through!(SqliteConnection)),
        Kind::Postgres => runtime.block_on(submit_through!(PgConnection)),
        Kind::MariaDb | Kind::MySql => runtime.block_on(submit_through!(MySqlConnection)),
    }
    let columns = "eventid, params, weight, priority, description";
    assert_eq!(
        p.rows(&format!("SELECT {columns} FROM bt_events ORDER BY id")),
        [r#"kept|note="a,""b"""|2|-3|年报"#, r#"later|note="a,""b"""|1|0|NULL"#]
    );
    assert_eq!(p.count("orders"), 1);
    p.serve();
    assert_eq!(p.ended("kept"), "COMPLETED");
    assert_mentions(&p.rowcall(&["status", "later"]).ok(), &["runat is 2037-06-01T12:00:00Z"]);
}
