//! Users' SQL runs with the database's own settings, as it would in the database's own client.

use rowcall_testkit::{Connection, Database, Kind, Project, Server, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, failure};

on_databases!([postgres]: a_databases_zone_and_styles_hold_on_the_default_source);
on_databases!([postgres, mariadb, mysql]: a_source_may_set_its_timezone);
on_databases!([sqlite]: sources_that_differ_in_their_timezone_leave_it_in_doubt);
on_databases!([mariadb, mysql]: a_timezone_that_the_server_cannot_keep_is_refused);

const ROWCALL: &str = env!("CARGO_BIN_EXE_rowcall");

fn sql_task(p: &Project, name: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\n{keys}"));
    p.map(name).step("a", name);
}

#[track_caller]
fn output(p: &Project, map: &str, params: &str, name: &str) -> String {
    assert_eq!(p.run(map, map, params), "COMPLETED");
    let outputs: serde_json::Value = serde_json::from_str(&p.event(map, "outputs")).expect("JSON");
    outputs[name].as_str().expect("an output").to_owned()
}

/// Creates `sales`, whose sum for 2026-04-13 is 110 in Shanghai and 11 in UTC. Returns that query.
fn sales(database: &Connection) -> &'static str {
    let kind = database.kind;
    let instant = kind.pick("", "TIMESTAMPTZ", "TIMESTAMP NULL");
    let zoneless = kind.pick("", "TIMESTAMP", "DATETIME");
    database.sql(&format!(
        "CREATE TABLE sales (id INTEGER, at {instant}, amount INTEGER);
         INSERT INTO sales VALUES (1, '2026-04-12 17:00:00', 100), (2, '2026-04-13 04:00:00', 10),
                                  (3, '2026-04-13 17:00:00', 1);
         CREATE TABLE t (id INTEGER, at {instant}, wall {zoneless}, made {zoneless} DEFAULT now())"
    ));
    "from sales where cast(at as date) = :bizdate"
}

/// Checks every way in which a source in Shanghai runs users' SQL. `database` is in UTC, and goes
/// to the same database.
fn check_shanghai(p: &Project, source: &str, database: &Connection) {
    let (day, source) = (sales(database), format!("source = '{source}'"));
    let total = format!("select sum(amount) as total {day}");
    sql_task(p, "SUM", &format!("{source}\nsql = '{total}'"));
    sql_task(p, "LOOSE", &format!("{source}\ntransaction = false\nsql = '{total}; {total}'"));
    p.tasks(&format!(
        "[tasks.WAIT]\nkind = 'wait'\n{source}\nsql = 'select id {day} and amount > 1 order by id'"
    ));
    p.map("WAIT").step("a", "WAIT");
    let reader =
        format!("reader = {{ kind = 'sql', {source}, key = 'id', sql = 'select id, at {day}' }}");
    chunk(p, "TABLE", &format!("{reader}\nwriter = {{ kind = 'table', {source}, table = 't' }}"));
    let insert = "insert into t (id, at) values (:id, :at); update t set wall = at where id = :id";
    chunk(p, "SQL", &format!("{reader}\nwriter = {{ kind = 'sql', {source}, sql = '{insert}' }}"));
    p.serve();

    let params = "bizdate=2026-04-13";
    for map in ["SUM", "LOOSE"] {
        assert_eq!(output(p, map, params, "total"), "110");
    }
    assert_eq!(output(p, "WAIT", params, "id"), "1");
    for map in ["TABLE", "SQL"] {
        database.sql("DELETE FROM t");
        assert_eq!(p.run(map, map, params), "COMPLETED");
        assert_eq!(database.count("t JOIN sales USING (id, at)"), 2);
        let in_hours = |hours| format!("now() + INTERVAL '{hours}' HOUR");
        let local = format!("t WHERE made BETWEEN {} AND {}", in_hours(7), in_hours(9));
        assert_eq!(database.count(&local), 2, "a default is local time");
    }
    let walls = database.rows("SELECT wall FROM t ORDER BY id");
    assert_eq!(walls, ["2026-04-13 01:00:00", "2026-04-13 12:00:00"]);
}

/// Checks that the default source, which is in Shanghai, converts no time until a zone is named.
fn check_refusal(p: &Project) {
    p.sql("DELETE FROM t");
    p.write("zoneless.csv", "id,at\n1,2026-04-13 01:00:00\n");
    p.write("zoned.csv", "id,wall\n1,2026-04-12T17:00:00Z\n");
    p.write("alike.csv", "id,at,wall\n1,2026-04-12T17:00:00Z,2026-04-13 01:00:00\n");
    for file in ["zoneless", "zoned"] {
        let message = failure(p, file, "FILE", &format!("file={file}"));
        assert_mentions(&message, &["line 2", "'default' is in the zone", "timezone"]);
        assert_eq!(p.run(&format!("{file}2"), "NAMED", &format!("file={file}")), "COMPLETED");
    }
    for file in ["zoneless", "zoned"] {
        assert_mentions(
            &failure(p, &format!("{file}3"), file, ""),
            &["without a zone", "timezone"],
        );
    }
    assert_mentions(&failure(p, "filter", "FILTER", ""), &["not in UTC"]);
    assert_eq!(p.run("alike", "FILE", "file=alike"), "COMPLETED");
    assert_eq!(p.count("t WHERE at = '2026-04-12 17:00:00'"), 2);
    assert_eq!(p.count("t WHERE wall = '2026-04-13 01:00:00'"), 2);
}

fn define_refused(p: &Project) {
    let load = format!("skip_limit = 9\n{}", LOAD.replace("in.csv", "{file}.csv"));
    chunk(p, "FILE", &load);
    for (file, column) in [("zoneless", "at"), ("zoned", "wall")] {
        let insert = format!("'sql', sql = 'insert into t (id, {column}) values (:id, :{column})'");
        chunk(p, file, &load.replace("{file}", file).replace("'table', table = 't'", &insert));
    }
    chunk(p, "NAMED", &load.replace("path", "timezone = 'Asia/Shanghai', path"));
    chunk(
        p,
        "FILTER",
        "reader = { kind = 'sql', sql = 'select * from sales', key = 'id' }
         processors = [{ kind = 'filter', keep = 'at >= 2026-04-13' }]
         writer = { kind = 'csv', path = 'out.csv' }",
    );
}

fn a_databases_zone_and_styles_hold_on_the_default_source(p: &Project) {
    for setting in ["TimeZone = 'Asia/Shanghai'", "DateStyle = German", "extra_float_digits = 0"] {
        p.sql(&format!("ALTER DATABASE {} SET {setting}", p.name()));
    }
    let texts = "select concat_ws(' ', '03/04/2026'::date, at, 0.1::float8 + 0.2) as shown, \
                 at::date as day from sales where id = 1";
    sql_task(p, "TEXTS", &format!("sql = \"{texts}\""));
    sql_task(p, "RESET", &format!("sql = \"set time zone 'UTC'; reset all; {texts}\""));
    let reader = format!("reader = {{ kind = 'sql', key = 'day', sql = \"{texts}\" }}");
    chunk(p, "EXPORT", &format!("{reader}\nwriter = {{ kind = 'csv', path = 'texts.csv' }}"));
    define_refused(p);
    check_shanghai(p, "default", p);
    check_refusal(p);

    let printed = p.client(texts);
    assert_eq!(printed, "03.04.2026 13.04.2026 01:00:00 CST 0.3\t13.04.2026");
    let (shown, _) = printed.split_once('\t').expect("two columns");
    assert_eq!(output(p, "TEXTS", "", "shown"), shown);
    assert_eq!(output(p, "RESET", "", "shown"), shown);
    assert_mentions(&p.event("TEXTS", "outputs"), &["\"2026-04-13\""]);
    assert_eq!(p.run("export", "EXPORT", ""), "COMPLETED");
    assert_eq!(p.read("texts.csv"), format!("shown,day\n{shown},2026-04-13\n"));
}

fn a_source_may_set_its_timezone(p: &Project) {
    p.settings("[sources]\ndefault = { timezone = 'Asia/Shanghai' }");
    p.write("in.csv", "id,at,wall\n9,2026-04-13 01:00:00,2026-04-12T17:00:00Z\n");
    chunk(p, "LOAD", LOAD);
    chunk(
        p,
        "WALL",
        "reader = { kind = 'sql', sql = 'select id, at from sales', key = 'id' }
         writer = { kind = 'sql', sql = 'insert into t (id, wall) values (:id + 10, :at)' }",
    );
    check_shanghai(p, "default", p);
    assert_eq!(p.run("wall", "WALL", ""), "COMPLETED");
    assert_eq!(p.text("SELECT wall FROM t WHERE id = 11"), "2026-04-13 01:00:00");
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!(
        p.count("t WHERE id = 9 AND at = '2026-04-12 17:00' AND wall = '2026-04-13 01:00'"),
        1
    );
}

fn sources_that_differ_in_their_timezone_leave_it_in_doubt(p: &Project) {
    p.settings(&format!(
        "[sources]\ndefault = {{ timezone = 'Asia/Shanghai' }}\n\
         erp = {{ url = '{0}', timezone = 'Europe/Berlin' }}\n\
         odd = {{ url = '{0}', timezone = 'Asia/Shanghay' }}",
        p.url
    ));
    p.sql("CREATE TABLE t (id INTEGER, at TIMESTAMPTZ)");
    let copy = "reader = { kind = 'sql', source = 'erp', key = 'id', \
                           sql = \"select 1 as id, '2026-04-13 01:00' as at\" }
                writer = { kind = 'table', table = 't' }";
    chunk(p, "COPY", copy);
    p.serve();
    assert_mentions(&failure(p, "e", "COPY", ""), &["'erp' and 'default' differ", "timezone"]);
    let refusal = p.rowcall(&["migrate", "--source", "odd"]).exits(1);
    assert_mentions(&refusal, &["did you mean 'Asia/Shanghai'"]);
}

fn a_timezone_that_the_server_cannot_keep_is_refused(p: &Project) {
    p.settings("[sources]\ndefault = { timezone = 'Europe/Berlin' }");
    sql_task(p, "HOUR", "sql = 'select hour(from_unixtime(1782900000)) as h'");
    p.serve();
    if p.count("mysql.time_zone_name WHERE name = 'Europe/Berlin'") == 0 {
        assert_mentions(&failure(p, "e", "HOUR", ""), &["'Europe/Berlin'", "mysql_tzinfo_to_sql"]);
    } else {
        assert_eq!(output(p, "HOUR", "", "h"), "12");
    }
}

/// An ordinary login cannot read the zone in the server's configuration.
#[test]
#[ignore = "needs PgBouncer: run scripts/test"]
fn a_postgres_servers_zone_holds_for_any_login_and_behind_pgbouncer() {
    let server = Server::with_tls(Kind::Postgres);
    let admin = Connection::new(Kind::Postgres, &server.url);
    admin.sql("ALTER SYSTEM SET TimeZone = 'Asia/Shanghai'");
    server.crash();
    server.restart();
    let pooler = server.pgbouncer();
    for options in ["sslmode=require", "pgbouncer=true"] {
        let (erp, p) = (server.database(), &Project::new(ROWCALL, Kind::Sqlite));
        let login = erp.create_user();
        erp.sql(&format!("ALTER USER {} CONNECTION LIMIT 2", erp.name()));
        erp.sql(&format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {}", erp.name()));
        erp.sql(&format!("GRANT ALL ON SCHEMA public TO {}", erp.name()));
        let pooled = format!("{}/{}", pooler.url.trim_end_matches("/postgres"), erp.name());
        let url = if options == "pgbouncer=true" { &pooled } else { &login.url };
        p.settings(&format!("[sources]\nerp = '{url}?{options}'"));
        p.rowcall(&["migrate", "--source", "erp"]).ok();
        check_shanghai(p, "erp", &erp);
    }
}

fn a_servers_zone_and_mode_hold(kind: Kind) {
    let server = Server::with_variables(kind, &[], &[("TZ", "Asia/Shanghai")]);
    let p = &Project::on(ROWCALL, server.database());
    p.sql("SET GLOBAL sql_mode = 'ALLOW_INVALID_DATES'");
    sql_task(p, "MODE", "sql = 'select @@sql_mode as mode'");
    define_refused(p);
    check_shanghai(p, "default", p);
    check_refusal(p);
    assert_eq!(output(p, "MODE", "", "mode"), p.client("select @@sql_mode"));
}

/// Clocks in Berlin showed 02:30 twice on that day.
fn a_repeated_hour_is_read_exactly_or_refused(kind: Kind) {
    let server = Server::with_variables(kind, &[], &[("TZ", "Europe/Berlin")]);
    let p = &Project::on(ROWCALL, server.database());
    let instants = ["2025-10-25T22:10", "2025-10-26T00:30", "2025-10-26T01:30", "2025-10-26T22:50"];
    p.sql("CREATE TABLE t (id INTEGER, at TIMESTAMP NULL); INSERT INTO t VALUES (9, '2025-10-26 23:10')");
    let mut expected = "id,at\n".to_owned();
    for (id, instant) in instants.iter().enumerate() {
        p.sql(&format!("INSERT INTO t VALUES ({id}, '{instant}:00')"));
        expected += &format!("{id},{instant}:00Z\n");
    }
    let export = |key: &str, condition: &str| {
        format!(
            "reader = {{ kind = 'sql', sql = 'select * from t where {condition}', key = '{key}', \
             page_size = 1 }}\nwriter = {{ kind = 'csv', path = 'out.csv' }}"
        )
    };
    chunk(p, "DAY", &export("id", "date(at) = 20251026"));
    chunk(p, "KEY", &export("at", "id not in (1, 2, 9)"));
    chunk(p, "TWICE", &export("at", "true"));
    chunk(p, "LOAD", LOAD);
    let statement = "'sql', sql = 'update t set at = :at where id = 9'";
    let typed = "processors = [{ kind = 'select', fields = 'at' }, \
                               { kind = 'convert', fields = { at = 'timestamptz' } }]";
    chunk(p, "SQL", &format!("{typed}\n{}", LOAD.replace("'table', table = 't'", statement)));
    p.serve();

    assert_eq!(p.run("day", "DAY", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), expected);
    assert_eq!(p.run("key", "KEY", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "id,at\n0,2025-10-25T22:10:00Z\n3,2025-10-26T22:50:00Z\n");
    assert_mentions(&failure(p, "twice", "TWICE", ""), &["clocks repeat", "a key without it"]);
    p.write("in.csv", expected);
    assert_mentions(&failure(p, "sql", "SQL", ""), &["line 3", "use a table writer"]);
    p.write("in.csv", "id,at\n5,1969-12-31T23:30:00Z\n");
    assert_mentions(&failure(p, "early", "LOAD", ""), &["line 2", "Incorrect datetime"]);
}

/// Tests that start a MariaDB or a MySQL of their own.
macro_rules! on_own_servers {
    ($($test:ident),+) => {$(
        mod $test {
            #[test]
            #[ignore = "needs a database server: run scripts/test"]
            fn mariadb() {
                super::$test(super::Kind::MariaDb);
            }

            #[test]
            #[ignore = "needs a database server: run scripts/test"]
            fn mysql() {
                super::$test(super::Kind::MySql);
            }
        }
    )+};
}

on_own_servers!(a_servers_zone_and_mode_hold, a_repeated_hour_is_read_exactly_or_refused);

#[test]
#[ignore = "needs PostgreSQL and the sources of locales: run scripts/test"]
fn money_is_copied_under_any_lc_monetary() {
    let p = &Project::new(ROWCALL, Kind::Sqlite);
    // The server may run as another user, who must be able to read the folder.
    let locales = tempfile::tempdir().expect("a folder");
    let folder = locales.path().to_str().expect("a plain path");
    let script = "cd \"$0\" && localedef -i de_DE -f ISO-8859-15 ./de_DE.ISO-8859-15 \
                  && localedef -i is_IS -f ISO-8859-15 ./is_IS.ISO-8859-15 && chmod -R a+rX .";
    p.spawn(&mut p.program("sh", &["-c", script, folder])).wait().ok();
    let server = Server::with_variables(Kind::Postgres, &[], &[("LOCPATH", folder)]);
    let in_locale = |name: &str| -> Database {
        let database = server.database();
        let setting = format!("lc_monetary = '{name}.ISO-8859-15'");
        database.sql(&format!("ALTER DATABASE {} SET {setting}", database.name()));
        database.sql("CREATE TABLE t (amount money)");
        database
    };
    let (euros, kronur) = (in_locale("de_DE"), in_locale("is_IS"));
    p.settings(&format!("[sources]\neuros = '{}'\nkronur = '{}'", euros.url, kronur.url));
    let amounts = "amount\n-0.01\n12.50\n13.00\n1234.00\n";
    p.write("in.csv", amounts);
    for source in ["euros", "kronur"] {
        p.rowcall(&["migrate", "--source", source]).ok();
        let load = LOAD.replace("table =", &format!("source = '{source}', table ="));
        chunk(p, source, &format!("skip_limit = 2\n{load}"));
    }
    chunk(
        p,
        "EXPORT",
        "reader = { kind = 'sql', source = 'euros', sql = 'table t', key = 'amount', page_size = 1 }
         writer = { kind = 'csv', path = 'out.csv' }",
    );
    for (name, cast) in [("BARE", ""), ("CAST", "::numeric::money")] {
        let writer =
            format!("'sql', source = 'euros', sql = 'insert into t values (:amount{cast})'");
        chunk(p, name, &LOAD.replace("'table', table = 't'", &writer));
    }
    p.serve();
    for map in ["euros", "kronur", "EXPORT"] {
        assert_eq!(p.run(map, map, ""), "COMPLETED");
    }
    let stored = "SELECT amount::numeric FROM t ORDER BY 1";
    assert_eq!(euros.client(stored), "-0.01\n12.50\n13.00\n1234.00");
    assert_eq!(kronur.client(stored), "13\n1234");
    assert_eq!(p.read("out.csv"), amounts);

    euros.sql("DELETE FROM t");
    assert_mentions(&failure(p, "BARE", "BARE", ""), &[":amount::numeric::money"]);
    assert_eq!(p.run("CAST", "CAST", ""), "COMPLETED");
    assert_eq!(euros.client(stored), "-0.01\n12.50\n13.00\n1234.00");
}
