//! TLS and PgBouncer.

use rowcall_testkit::{Connection, Kind, Project, Proxy, Server, assert_mentions};

use crate::ledger::LEASE;

const POST: &str = "[tasks.POST]\nkind = 'sql'\nsql = 'insert into ledger values (:n)'";

fn prepare(server: &Server) -> Project {
    let p = Project::on(env!("CARGO_BIN_EXE_rowcall"), server.database());
    p.sql("CREATE TABLE ledger (n INTEGER)");
    p.tasks(POST);
    p.map("m").step("a", "POST").splitby("n");
    p
}

fn tls_is_verified(kind: Kind) {
    let server = Server::with_tls(kind);
    let p = prepare(&server);
    let options =
        kind.pick("", "sslmode=verify-full&sslrootcert", "ssl-mode=verify_identity&ssl-ca");
    let url = |host: &str, authority: &std::path::Path| {
        format!("{}?{options}={}", p.url.replace("127.0.0.1", host), authority.display())
    };

    let stranger =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test-ca -keyout other.key -out other.pem";
    p.spawn(&mut p.program("openssl", &stranger.split(' ').collect::<Vec<_>>())).wait().ok();
    for wrong in [url("localhost", &p.path("other.pem")), url("127.0.0.1", &server.path("ca.pem"))]
    {
        p.settings_at(&wrong, "");
        assert_mentions(&p.rowcall(&["status"]).exits(1), &["certificate"]);
    }

    // From here on the server refuses connections in the clear.
    if kind == Kind::Postgres {
        std::fs::write(server.path("data/pg_hba.conf"), "hostssl all all all trust\n")
            .expect("a file");
        p.sql("SELECT pg_reload_conf()");
    } else {
        p.sql("SET GLOBAL require_secure_transport = ON");
    }
    p.settings_at(&url("localhost", &server.path("ca.pem")), "");
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..3"), "COMPLETED");
    assert_eq!(p.text("SELECT SUM(n) FROM ledger"), "6");
}

mod tls_is_verified {
    use super::*;

    #[test]
    #[ignore = "needs a database server: run scripts/test"]
    fn postgres() {
        tls_is_verified(Kind::Postgres);
    }

    #[test]
    #[ignore = "needs a database server: run scripts/test"]
    fn mariadb() {
        tls_is_verified(Kind::MariaDb);
    }

    #[test]
    #[ignore = "needs a database server: run scripts/test"]
    fn mysql() {
        tls_is_verified(Kind::MySql);
    }
}

#[test]
#[ignore = "needs PgBouncer: run scripts/test"]
fn everything_works_through_pgbouncer_in_transaction_mode() {
    let server = Server::start(Kind::Postgres, &[]);
    let bouncer = server.pgbouncer();
    let p = prepare(&server);
    let pooled = format!("{}/{}", bouncer.url.trim_end_matches("/postgres"), p.name());
    let proxy = Proxy::before(&Connection::new(p.kind, &pooled));
    p.settings_at(&format!("{}&pgbouncer=true", proxy.url), &format!("lease = '{LEASE:?}'"));
    p.rowcall(&["migrate"]).ok();
    let [leader, _] = p.serve();
    p.taskserver("second");
    assert_eq!(p.run("plain", "m", "n=1..100"), "COMPLETED");

    // The leader's next renewal fails, with a rival standing by.
    p.controller();
    p.wait_for("SELECT COUNT(*) FROM bt_servers", "4");
    p.submit("cut", "m", "n=101..200");
    proxy.cut();
    assert_eq!(p.ended("cut"), "COMPLETED");
    leader.kill();
    p.rowcall(&["submit", "m", "-p", "n=201..300", "--wait"]).ok();
    p.rowcall(&["restart", "plain", "a[1]", "--write-again"]).ok();
    assert_eq!(p.ended("plain"), "COMPLETED");
    assert_mentions(&p.rowcall(&["status", "cut"]).ok(), &["COMPLETED"]);
    assert_eq!(p.text("SELECT COUNT(*), COUNT(DISTINCT n) FROM ledger"), "301|300");

    // Other clients of the pool inherit none of Rowcall's settings.
    let other = Connection::new(p.kind, &pooled);
    let changed = "pg_settings WHERE source = 'session' AND name ~ 'timeout|enable|plan'";
    assert!((0..20).all(|_| other.count(changed) == 0));
}
