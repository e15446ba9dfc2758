//! What every kind of source must do. Each test runs in process, on every database.

#![allow(clippy::unwrap_used)]

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Params;
use rowcall_common::task::{AttemptSpec, Mode, NodeRef, Task, Work};
use rowcall_connection::{Classify, ErrorClass};
use rowcall_datasource::{
    CommitKey, CommitRecord, CommitState, DataSource, Error, Fence, Fencing, Insert, KeyRange,
    Query, Result, Session, Skipped, WriteMode,
};
use rowcall_record::{Category, ColumnType, FileForm, Kind as ValueKind, Row, Value};
use rowcall_testkit::{Database, Kind, assert_mentions, on_every_kind};
use tokio::runtime::Runtime;

on_every_kind!(
    migrating_can_be_repeated_and_spares_foreign_tables,
    a_later_fence_shuts_out_an_earlier_one,
    raising_a_fence_ends_the_statement_under_the_last_one,
    a_lost_or_damaged_commit_record_is_never_made_anew,
    a_claim_stays_with_its_first_owner,
    a_script_commits_with_its_record_and_outputs,
    a_first_try_needs_its_claim_and_no_record,
    a_failed_script_leaves_only_what_its_record_shows,
    a_read_only_script_cannot_write,
    a_table_is_described,
    rows_are_inserted_and_upserted_exactly,
    a_chunk_commits_whole_or_not_at_all,
    a_query_is_read_in_pages,
    skipped_records_are_kept_until_they_are_purged,
    a_rejected_row_is_told_from_other_errors,
);

/// Text that each database must escape in its own way.
const AWKWARD: &str = "it's a \\ \"tab\"\t\n; -- é𝄞";

struct Fixture {
    source: Arc<DataSource>,
    runtime: Runtime,
    db: Database,
    task: Task,
    key: CommitKey,
}

impl Fixture {
    /// A migrated source with the empty table `items`.
    fn new(kind: Kind) -> Self {
        let (db, runtime) = (Database::new(kind), Runtime::new().unwrap());
        db.sql(
            "CREATE TABLE items (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(40) NOT NULL, \
             price DECIMAL(8, 2) DEFAULT 1.5, day DATE)",
        );
        let source = Arc::new(
            DataSource::new("test", rowcall_common::SecretText::fixed(&db.url), None).unwrap(),
        );
        runtime.block_on(source.migrate()).unwrap();
        let task = task(1);
        Self { source, runtime, db, key: CommitKey::of(&task), task }
    }

    /// Does the work in a session of its own.
    fn with<T>(&self, work: impl AsyncFnOnce(&mut Session) -> T) -> T {
        self.runtime.block_on(async { work(&mut self.source.session().await).await })
    }

    fn fencing(&self, attempt: u32, had_record: bool) -> Result<Fencing> {
        self.with(async |it| it.raise_fence(&self.key, attempt, had_record).await)
    }

    fn raise(&self, attempt: u32) -> (Fence, CommitRecord) {
        match self.fencing(attempt, false) {
            Ok(Fencing::Raised(fence, record)) => (fence, record),
            other => panic!("{other:?}"),
        }
    }

    fn run(&self, sql: &str, transaction: bool, fence: &Fence) -> Result<Params> {
        let mut script = self.source.script(transaction);
        script.add(sql, false).unwrap();
        self.with(async |it| it.run_script(&script, &params(), fence).await)
    }

    /// Writes rows to the first columns of `items` in one chunk.
    fn insert(&self, key: &[usize], rows: &[Row]) -> Result<()> {
        let (fence, _) = self.raise(1);
        self.with(async |it| {
            let table = it.find_table("items").await?.unwrap();
            let columns: Vec<_> = (0..rows[0].len()).collect();
            assert!(it.begin_chunk(&fence).await?);
            let insert = Insert { table: &table, columns: &columns, key };
            it.insert(insert, &rows.iter().collect::<Vec<_>>()).await?;
            it.commit_chunk(&fence, &checkpoint("1"), &self.task, &[]).await
        })
    }

    fn query(&self, sql: &str, key: &[usize]) -> Query {
        let (script, lock) = (self.source.parse(sql).unwrap(), self.lock());
        let mut query = self.with(async |it| it.describe(&script, &params(), &lock).await).unwrap();
        query.key = key.to_vec();
        query
    }

    fn lock(&self) -> Fence {
        Fence::for_reading(&self.key, 1)
    }

    fn ids(&self) -> String {
        self.db.rows("SELECT id FROM items ORDER BY id").join(" ")
    }
}

thread_local! {
    /// The names of locks derive from it, and tests that share a server must not share those.
    static SALT: u64 = RandomState::new().hash_one(());
}

fn task(run: i64) -> Task {
    let work = Work {
        node: NodeRef { run, execution: 0, scope: 0, node: 0 },
        salt: SALT.with(|salt| *salt),
        eventid: "event".into(),
        path: "load".into(),
        name: "LOAD".into(),
        priority: 0,
        weight: 1,
        timeout: None,
        params: Params::new(),
        splitby: None,
        event_status: None,
        job: None,
    };
    let spec = AttemptSpec {
        item: 0,
        attempt: 1,
        generation: 0,
        splitkey: None,
        mode: Mode::Run,
        fatal: false,
        began: None,
        commits: 0,
    };
    Task { work: Arc::new(work), spec }
}

fn params() -> Params {
    [("id", "7"), ("name", AWKWARD)].into_iter().collect()
}

fn checkpoint(payload: &str) -> CommitRecord {
    CommitRecord { state: CommitState::Open, payload: Some(payload.to_owned()) }
}

/// The first values of a row of `items`. An empty text stands for NULL.
fn item(texts: &[&str]) -> Row {
    let mut row = Row::default();
    let kinds = [ValueKind::Number, ValueKind::Text, ValueKind::Number, ValueKind::Date];
    for (text, kind) in texts.iter().zip(kinds) {
        row.push(if text.is_empty() { Value::NULL } else { Value::new(kind, text) });
    }
    row
}

fn migrating_can_be_repeated_and_spares_foreign_tables(kind: Kind) {
    let f = Fixture::new(kind);
    f.raise(1);
    f.runtime.block_on(f.source.migrate()).unwrap();
    assert_eq!(f.db.count("bt_marks"), 1);

    f.db.sql("DROP TABLE bt_skips; CREATE TABLE bt_skips (theirs INTEGER)");
    let error = f.runtime.block_on(f.source.migrate()).unwrap_err();
    assert_mentions(&error.to_string(), &["not Rowcall's", "bt_skips"]);
}

fn a_later_fence_shuts_out_an_earlier_one(kind: Kind) {
    let f = Fixture::new(kind);
    let (first_try, record) = f.raise(1);
    assert_eq!((record.state, record.payload), (CommitState::Open, None));
    let (second_try, _) = f.raise(1);
    let (next_attempt, _) = f.raise(2);

    let insert = "INSERT INTO items (id, name) VALUES (1, 'a')";
    for stale in [first_try, second_try] {
        assert!(matches!(f.run(insert, true, &stale), Err(Error::RolledBack)));
        assert!(!f.with(async |it| it.begin_chunk(&stale).await).unwrap());
    }
    assert!(matches!(f.fencing(1, true), Ok(Fencing::Superseded)));
    f.run(insert, true, &next_attempt).unwrap();
    assert!(matches!(f.run(insert, true, &next_attempt), Err(Error::RolledBack)));
    assert_eq!(f.ids(), "1");
}

fn raising_a_fence_ends_the_statement_under_the_last_one(kind: Kind) {
    let f = Fixture::new(kind);
    let endless = kind.pick(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
        "SELECT pg_sleep(600)",
        "SELECT SLEEP(600)",
    );
    let sql = format!("INSERT INTO items (id, name) VALUES (1, 'a'); {endless}");
    let (script, (fence, _)) = (f.source.parse(&sql).unwrap(), f.raise(1));
    f.with(async |it| {
        let (params, limit) = (params(), Duration::from_millis(500));
        assert!(
            tokio::time::timeout(limit, it.run_script(&script, &params, &fence)).await.is_err()
        );
    });

    let (fence, record) = f.raise(2);
    assert_eq!(record.state, CommitState::Open);
    f.run("INSERT INTO items (id, name) VALUES (1, 'b')", true, &fence).unwrap();
    assert_eq!(f.db.text("SELECT name FROM items"), "b");
}

fn a_lost_or_damaged_commit_record_is_never_made_anew(kind: Kind) {
    let f = Fixture::new(kind);
    f.raise(1);
    f.db.sql("UPDATE bt_marks SET state = 'odd'");
    assert!(matches!(f.fencing(2, true), Err(Error::Damaged(_))));
    f.db.sql("UPDATE bt_marks SET format = 99");
    assert_mentions(&f.fencing(2, true).unwrap_err().to_string(), &["format 99"]);
    f.db.sql("DELETE FROM bt_marks");
    assert!(matches!(f.fencing(2, true), Ok(Fencing::Missing)));
    assert_eq!(f.db.count("bt_marks"), 0);
}

fn a_claim_stays_with_its_first_owner(kind: Kind) {
    let f = Fixture::new(kind);
    let key = CommitKey::of_claim(&f.task, "out.csv");
    for owner in [AWKWARD, "another"] {
        assert_eq!(f.with(async |it| it.claim(&key, owner).await).unwrap(), AWKWARD);
    }
}

fn a_script_commits_with_its_record_and_outputs(kind: Kind) {
    let f = Fixture::new(kind);
    let sql = "INSERT INTO items (id, name) VALUES (:id, :name); SELECT id, name FROM items";
    assert_eq!(f.run(sql, true, &f.raise(1).0).unwrap(), params());
    let (_, record) = f.raise(2);
    assert_eq!((record.state, record.outputs().unwrap()), (CommitState::Done, params()));
}

fn a_first_try_needs_its_claim_and_no_record(kind: Kind) {
    let f = Fixture::new(kind);
    let script = f.source.parse("INSERT INTO items (id, name) VALUES (:id, 'a')").unwrap();
    let commits = |key: &CommitKey, holds_claim: bool| {
        let (params, fence, holds_claim) = (params(), Fence::of_first_try(key), || holds_claim);
        let tried =
            f.with(async |it| it.run_first_try(&script, &params, &fence, &holds_claim).await);
        tried.unwrap().is_some()
    };
    f.raise(2);
    assert!(!commits(&f.key, true), "a later attempt has raised its fence");
    let purged = CommitKey::of(&task(2));
    assert!(!commits(&purged, false));
    assert_eq!((f.ids().as_str(), f.db.count("bt_marks")), ("", 1));

    let new = CommitKey::of(&task(3));
    assert!(commits(&new, true));
    f.db.sql("UPDATE items SET id = 8");
    assert!(!commits(&new, true), "it is done");
    let found = f.with(async |it| it.raise_fence(&new, 2, false).await).unwrap();
    assert!(matches!(found, Fencing::Raised(_, record) if record.state == CommitState::Done));
    assert_eq!(f.ids(), "8");
}

fn a_failed_script_leaves_only_what_its_record_shows(kind: Kind) {
    let f = Fixture::new(kind);
    let sql = "INSERT INTO items (id, name) VALUES (1, 'a'); SELECT nothing_here FROM items";
    for (transaction, state, ids) in
        [(true, CommitState::Open, ""), (false, CommitState::Begun, "1")]
    {
        let error = f.run(sql, transaction, &f.raise(1).0).unwrap_err();
        assert_mentions(&error.to_string(), &["statement 2", "nothing_here"]);
        assert!(!error.is_transient_for_chunks());
        assert_eq!((f.raise(1).1.state, f.ids().as_str()), (state, ids));
    }
    let (fence, _) = f.raise(2);
    f.with(async |it| it.reopen(&fence).await).unwrap();
    assert_eq!(f.raise(2).1.state, CommitState::Open);
}

fn a_read_only_script_cannot_write(kind: Kind) {
    let f = Fixture::new(kind);
    f.insert(&[], &[item(&["1", "a"]), item(&["2", "b"])]).unwrap();
    let (params, lock) = (params(), f.lock());
    let query = f.source.parse("SELECT name FROM items WHERE id < :id ORDER BY id").unwrap();
    let delete = f.source.parse("DELETE FROM items").unwrap();
    f.with(async |it| {
        let all = it.run_read_only(&query, &params, &lock).await.unwrap();
        let first = it.first_row(&query, &params, &lock).await.unwrap().unwrap();
        assert_eq!([&**all.get("name").unwrap(), &**first.get("name").unwrap()], ["a;b", "a"]);
        assert!(it.run_read_only(&delete, &params, &lock).await.unwrap_err().is_read_only());
    });
    assert_eq!(f.ids(), "1 2");
}

fn a_table_is_described(kind: Kind) {
    let f = Fixture::new(kind);
    let find = |name: &str| f.with(async |it| it.find_table(name).await).unwrap();
    assert!(find("it's not there").is_none());
    let table = find(&format!("{}.items", kind.pick("main", "public", f.db.name()))).unwrap();
    let flags: Vec<_> = table
        .columns
        .iter()
        .map(|it| (it.name.as_str(), it.in_primary_key, it.nullable, it.computed))
        .collect();
    let expected = [
        ("id", true, false, false),
        ("name", false, false, false),
        ("price", false, true, false),
        ("day", false, true, false),
    ];
    assert_eq!(flags, expected);
    let [_, name, price, day] = &table.columns[..] else { panic!() };
    assert_eq!((name.holds, day.holds), (ColumnType::Text { chars: Some(40) }, ColumnType::Date));
    assert!(matches!(price.holds, ColumnType::Decimal { size: Some((8, 2)), .. }));
    assert!(price.has_default && !day.has_default);
    assert!(table.counts_changes && table.may_be_unique(&[0]));
    let reach = f.with(async |it| it.reach_of_table(&table, WriteMode::Upsert).await).unwrap();
    assert_eq!((reach.not_transactional, reach.unlogged, reach.has_triggers), (None, None, false));
}

fn rows_are_inserted_and_upserted_exactly(kind: Kind) {
    let f = Fixture::new(kind);
    let rows = [item(&["1", AWKWARD, "-0.10", "2026-04-03"]), item(&["2", "b", "", ""])];
    f.insert(&[], &rows).unwrap();
    f.insert(&[0], &[item(&["2", "old"]), item(&["3", "c"]), item(&["2", "new"])]).unwrap();

    let (query, range) = (f.query("SELECT * FROM items", &[0]), KeyRange::default());
    let page = f.with(async |it| it.read_page(&query, &range, (0, 9), &f.lock()).await).unwrap();
    let expected = [rows[0].clone(), item(&["2", "new", "", ""]), item(&["3", "c", "1.50", ""])];
    fn values(rows: &[Row]) -> Vec<Vec<Value<'_>>> {
        rows.iter().map(|row| row.iter().collect()).collect()
    }
    assert_eq!(values(&page.rows), values(&expected));
}

fn a_chunk_commits_whole_or_not_at_all(kind: Kind) {
    let f = Fixture::new(kind);
    let script = f.source.parse("INSERT INTO items (id, name) VALUES (:id, :name)").unwrap();
    let known = rowcall_datasource::Preparation::default();
    let [a, b, c, d] = ["1", "2", "3", "4"].map(|id| item(&[id, AWKWARD]));
    let (fence, _) = f.raise(1);
    let chunks = f.with(async |it| {
        assert!(it.can_roll_back(&script).await? && it.begin_chunk(&fence).await?);
        it.run_for_each(&script, &known, &[&a, &b]).await?;
        it.keep_written().await?;
        it.run_for_each(&script, &known, &[&c, &a]).await.unwrap_err();
        it.undo_written().await?;
        it.begin_trial().await?;
        it.run_for_each(&script, &known, &[&c]).await?;
        it.keep_written().await?;
        it.undo_trial().await?;
        it.commit_chunk(&fence, &checkpoint(AWKWARD), &f.task, &[]).await?;
        it.begin_chunk(&fence).await?;
        it.run_for_each(&script, &known, &[&d]).await
    });
    chunks.unwrap();
    assert_eq!((f.raise(2).1.payload.unwrap().as_str(), f.ids().as_str()), (AWKWARD, "1 2"));
}

fn a_query_is_read_in_pages(kind: Kind) {
    let f = Fixture::new(kind);
    let rows: Vec<_> = (1..=9).map(|id| item(&[&id.to_string(), ["a", "b"][id % 2]])).collect();
    f.insert(&[], &rows).unwrap();
    let query = f.query("SELECT id, name, day FROM items WHERE id <= :id", &[1, 0]);
    assert_eq!(query.names(), ["id", "name", "day"]);
    let (mut by_name, mut by_day, lock) = (query.clone(), query.clone(), f.lock());
    (by_name.key, by_day.key) = (vec![1], vec![2]);
    f.with(async |it| {
        let mut range = KeyRange { after: None, last: it.last_key(&query, &lock).await.unwrap() };
        let mut pages = Vec::new();
        for left in [7, 4, 1] {
            assert_eq!(it.count_rows(&query, &range, &lock).await.unwrap(), Some(left));
            let page = it.read_page(&query, &range, (0, 3), &lock).await.unwrap();
            assert_eq!((page.more, page.rows_at_start), (left > 1, usize::from(left < 7)));
            range.after = Some(query.key_of(&page.rows[page.rows.len().min(3) - 1]));
            pages.push(page.rows.iter().take(3).map(|row| row.get(0).text).collect::<String>());
        }
        assert_eq!(pages, ["246", "135", "7"]);

        let range = KeyRange { after: Some(by_name.key_of(&rows[0])), last: None };
        assert_eq!(it.read_page(&by_name, &range, (0, 9), &lock).await.unwrap().rows_at_start, 4);
        assert_eq!(it.count_rows(&by_day, &KeyRange::default(), &lock).await.unwrap(), None);
    });
}

fn skipped_records_are_kept_until_they_are_purged(kind: Kind) {
    let f = Fixture::new(kind);
    let skipped = |number| Skipped {
        number,
        file: "in.csv".to_owned(),
        line: number + 1,
        cause: "bad".to_owned(),
        record: AWKWARD.to_owned(),
        form: FileForm {
            head: "id\n".to_owned(),
            foot: "end\n".to_owned(),
            encoding: "UTF-8".to_owned(),
            has_blocks: true,
        },
    };
    let (all, run_key): (Vec<_>, _) = ((1..=12).map(skipped).collect(), f.task.run_key());
    let (fence, _) = f.raise(1);
    f.with(async |it| {
        it.raise_fence(&CommitKey::of(&task(2)), 1, false).await.unwrap();
        assert!(it.begin_chunk(&fence).await.unwrap());
        it.commit_chunk(&fence, &checkpoint("1"), &f.task, &all).await.unwrap();
        let rows = it.skipped(&run_key, (&f.task.key(), 2), 9).await.unwrap();
        assert!(rows.iter().all(|row| row.path == "load"));
        assert_eq!(rows.into_iter().map(|row| row.skipped).collect::<Vec<_>>(), all[2..11]);
        it.delete_commit_records(&[&run_key]).await.unwrap();
    });
    assert_eq!(f.db.count("bt_skips"), 0);
    assert_eq!(f.db.text("SELECT runkey FROM bt_marks"), task(2).run_key());
}

fn a_rejected_row_is_told_from_other_errors(kind: Kind) {
    let f = Fixture::new(kind);
    let rejection = |rows: &[Row]| f.insert(&[], rows).unwrap_err().rejection().unwrap();
    for rows in [vec![item(&["1", "a"]), item(&["1", "b"])], vec![item(&["1", ""])]] {
        let rejection = rejection(&rows);
        assert_eq!(rejection.category, Category::Constraint);
        assert!(!rejection.breaks_foreign_key);
    }
    assert_eq!(rejection(&[item(&["one", "a"])]).category, Category::ColumnValue);

    f.db.sql("CREATE TABLE parts (item INTEGER, FOREIGN KEY (item) REFERENCES items (id))");
    let error = |sql| f.run(sql, true, &f.raise(1).0).unwrap_err();
    assert!(error("INSERT INTO parts VALUES (1)").rejection().unwrap().breaks_foreign_key);
    let no_table = error("DELETE FROM nowhere");
    assert!(no_table.rejection().is_none() && !no_table.is_transient());
    assert!(kind == Kind::Sqlite || no_table.class() == ErrorClass::NoTable);
}
