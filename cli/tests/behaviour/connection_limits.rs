//! Work goes on when the database allows no further connection.

use rowcall_testkit::{Database, Kind, Project, on_databases};

use crate::chunk_support::define;

on_databases!([postgres, mariadb, mysql]:
    a_burst_runs_on_the_open_connections,
    tasks_take_turns_at_a_sources_only_connection,
);

/// Returns the URL of a new user who may do anything with the tables that exist.
pub fn user_of(database: &Database) -> String {
    let url = database.create_user().url;
    let postgres: &[_] = &["ALL TABLES IN SCHEMA public", "ALL SEQUENCES IN SCHEMA public"];
    for all in database.kind.pick(&[][..], postgres, &["*"]) {
        database.sql(&format!("GRANT ALL ON {all} TO {}", database.grantee()));
    }
    url
}

fn limit(database: &Database, connections: usize) {
    let clause = database.kind.pick("", "CONNECTION LIMIT", "WITH MAX_USER_CONNECTIONS");
    database.sql(&format!("ALTER USER {} {clause} {connections}", database.grantee()));
}

fn submit_all(p: &Project, map: &str, count: usize) {
    let rows: Vec<_> = (1..=count).map(|n| format!("('{map}{n}', '{map}', 'n={n}')")).collect();
    p.sql(&format!("INSERT INTO bt_events (eventid, nodemapid, params) VALUES {}", rows.join(",")));
}

fn a_burst_runs_on_the_open_connections(p: &Project) {
    p.choose_own_transport();
    p.sql("CREATE TABLE ledger (n INTEGER)");
    p.tasks("[tasks.POST]\nkind = 'sql'\nsql = 'insert into ledger values (:n)'");
    p.map("noop").step("a", "NOOP");
    p.map("post").step("a", "POST");
    p.settings_at(&user_of(p), "lease = '60s'");
    // MySQL counts only the connections that were made under some limit.
    limit(p, 100);
    let console = p.listen(&["serve"]);
    assert_eq!(p.run("first", "noop", ""), "COMPLETED");
    // The leader, the exchange, two heartbeats, and on PostgreSQL two listeners.
    let held = if p.kind == Kind::Postgres { 6 } else { 4 };
    let sessions = p.kind.pick(
        "",
        "pg_stat_activity WHERE usename",
        "information_schema.processlist WHERE user",
    );
    p.wait_for(&format!("SELECT COUNT(*) FROM {sessions} = '{}'", p.name()), &held.to_string());
    limit(p, held);

    submit_all(p, "noop", 300);
    p.wait_for_completed(301);
    console.read("/api/events");
    submit_all(p, "post", 30);
    p.wait_for_completed(331);
    assert_eq!(p.text("SELECT COUNT(*), COUNT(DISTINCT n) FROM ledger"), "30|30");
}

/// Each of the chunk tasks would like two connections, one to read on and one to write on.
fn tasks_take_turns_at_a_sources_only_connection(p: &Project) {
    let erp = Database::new(p.kind);
    erp.sql("CREATE TABLE s (id INTEGER); CREATE TABLE t (id INTEGER)");
    erp.sql("INSERT INTO s VALUES (1), (2), (3), (4), (5)");
    p.settings(&format!("sources.erp = '{}'", erp.url));
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    p.settings(&format!("sources.erp = '{}'", user_of(&erp)));
    limit(&erp, 1);
    define(
        p,
        "COPY",
        "commit_every = 2\nwriter = { kind = 'table', source = 'erp', table = 't' }\n\
         reader = { kind = 'sql', source = 'erp', sql = 'select id from s', key = 'id' }",
    );
    p.tasks("[tasks.POST]\nkind = 'sql'\nsource = 'erp'\nsql = 'insert into t values (:n)'");
    p.map("copy").step("a", "COPY");
    p.map("post").step("a", "POST");
    submit_all(p, "copy", 4);
    submit_all(p, "post", 20);
    p.serve();

    p.wait_for_completed(24);
    assert_eq!(erp.count("t"), 4 * 5 + 20);
}
