//! Certificates, and the options of URLs that choose a server.

use std::net::TcpListener;
use std::path::Path;

use rowcall_testkit::{Connection, Kind, Output, Project, Server, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, ids};

on_databases!([postgres, mariadb, mysql]: a_given_ca_is_checked_and_alone);
on_databases!([postgres]:
    a_self_signed_certificate_can_be_its_own_ca,
    misspelt_variables_are_refused,
    a_protection_that_cannot_be_given_is_refused,
    the_first_fitting_host_is_used,
);

/// Makes `NAME.pem` and `NAME.key`, for localhost and signed by themselves.
fn self_signed(p: &Project, name: &str) -> String {
    let words = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=test-ca -addext subjectAltName=DNS:localhost \
         -keyout {name}.key -out {name}.pem"
    );
    p.spawn(&mut p.program("openssl", &words.split(' ').collect::<Vec<_>>())).wait().ok();
    p.path(&format!("{name}.pem")).display().to_string()
}

/// Creates the table of marks, which any database of the test's can take.
fn connect(p: &Project, url: &str, variables: &[(&str, &str)]) -> Output {
    p.settings(&format!("sources.far = '{url}'"));
    p.spawn(p.command(&["migrate", "--source", "far"]).envs(variables.iter().copied())).wait()
}

fn a_given_ca_is_checked_and_alone(p: &Project) {
    let server = Server::with_tls(p.kind);
    let far = server.database();
    let (right, wrong) = (server.path("ca.pem").display().to_string(), self_signed(p, "other"));
    let system = [("SSL_CERT_FILE", right.as_str())];
    let (mode, ca) = p.kind.pick(("", ""), ("sslmode", "sslrootcert"), ("ssl-mode", "ssl-ca"));
    let modes @ [prefer, require, _, full] = p.kind.pick(
        [""; 4],
        ["prefer", "require", "verify-ca", "verify-full"],
        ["preferred", "required", "verify_ca", "verify_identity"],
    );
    let named = far.url.replace("127.0.0.1", "localhost");

    for option in modes.map(|it| format!("{mode}={it}&")).into_iter().chain([String::new()]) {
        let refusal = connect(p, &format!("{named}?{option}{ca}={wrong}"), &system).exits(1);
        assert_mentions(&refusal, &["certificate", &wrong]);
        // The certificate does not name 127.0.0.1.
        let code = i32::from(option.contains(full));
        connect(p, &format!("{}?{option}{ca}={right}", far.url), &[]).exits(code);
    }
    let absent = connect(p, &format!("{named}?{ca}=absent.pem"), &[]).exits(1);
    assert_mentions(&absent, &["cannot read", "absent.pem"]);
    // A relative path starts at the settings file, whatever signs its folder's name has.
    p.write("a b&c+%41@/ca.pem", std::fs::read(&right).expect("a file"));
    p.write("ca.pem", p.read("other.pem"));
    let settings = format!("database = '{named}?{ca}=ca.pem'\nsources.far = '{named}?{ca}=ca.pem'");
    p.write("a b&c+%41@/rowcall.toml", settings);
    let config = ["--config", "a b&c+%41@/rowcall.toml"];
    p.rowcall(&[&["migrate"], &config[..]].concat()).ok();
    p.rowcall(&[&["migrate", "--source", "far"], &config[..]].concat()).ok();
    let flag = ["status", "--database", &format!("{named}?{ca}=ca.pem")];
    assert_mentions(&p.rowcall(&[&flag, &config[..]].concat()).exits(1), &["certificate"]);

    connect(p, &format!("{named}?{mode}={full}"), &system).ok();
    connect(p, &format!("{named}?{mode}={full}"), &[]).exits(1);
    if p.kind == Kind::Postgres {
        connect(p, &named, &[("PGSSLROOTCERT", &wrong), ("PGSSLMODE", require)]).exits(1);
        connect(p, &named, &[("PGSSLROOTCERT", "system"), system[0]]).ok();
        connect(p, &far.url, &[("PGSSLROOTCERT", "system"), system[0]]).exits(1);
    }
    // The shared MySQL has a certificate of its own making. The others offer no TLS.
    connect(p, &format!("{}?{mode}={require}&{ca}={right}", p.url), &[]).exits(1);
    if p.kind != Kind::MySql {
        connect(p, &format!("{}?{mode}={prefer}&{ca}={right}", p.url), &[]).ok();
    }

    // MySQL asks for a password in one way at the first login, and in another from then on.
    let user = far.create_user();
    far.sql("CREATE TABLE t (id INTEGER)");
    let all = p.kind.pick("", "ALL TABLES IN SCHEMA public", "*");
    far.sql(&format!("GRANT ALL ON {all} TO {}", far.grantee()));
    if p.kind != Kind::Postgres {
        far.sql(&format!("ALTER USER {} REQUIRE SSL", far.grantee()));
        let mistaken = format!("{}?{ca}={right}", user.url.replace("hunter2", "hunter3"));
        assert_mentions(&connect(p, &mistaken, &[]).exits(1), &["Access denied"]);
    }
    p.settings(&format!("sources.far = '{}?{ca}={right}'", user.url));
    p.write("in.csv", ids(20_000));
    let writer = LOAD.replace("table = 't'", "table = 't', source = 'far'");
    chunk(p, "LOAD", &format!("commit_every = 10000\n{writer}"));
    for (event, rows) in [("first", 20_000), ("second", 40_000)] {
        let processes = p.serve();
        assert_eq!(p.run(event, "LOAD", ""), "COMPLETED");
        assert_eq!(far.count("t"), rows);
        processes.iter().rev().for_each(|process| drop(process.terminate()));
    }
}

/// The server also asks for the client's certificate.
fn a_self_signed_certificate_can_be_its_own_ca(p: &Project) {
    let server = Server::with_tls(p.kind);
    let own = self_signed(p, "own");
    for (from, to) in [("own.pem", "server.pem"), ("own.key", "server.key")] {
        std::fs::write(server.path(to), p.read(from)).expect("a file");
    }
    Connection::new(p.kind, &server.url)
        .sql(&format!("ALTER SYSTEM SET ssl_ca_file = '{}'", server.path("server.pem").display()));
    std::fs::write(
        server.path("data/pg_hba.conf"),
        "hostssl all all all trust clientcert=verify-ca",
    )
    .expect("a file");
    server.restart();

    let named = server.url.replace("127.0.0.1", "localhost");
    let url = |ca: &Path| format!("{named}?sslmode=verify-full&sslrootcert={}", ca.display());
    let client = "&sslcert=own.pem&sslkey=own.key";
    connect(p, &(url(own.as_ref()) + client), &[]).ok();
    connect(p, &(url(&server.path("ca.pem")) + client), &[]).exits(1);
    assert_mentions(&connect(p, &url(own.as_ref()), &[]).exits(1), &["client certificate"]);

    p.write("sub/client.pem", p.read("own.pem"));
    p.write("sub/client.key", p.read("own.key"));
    let files = url("client.pem".as_ref()) + "&sslcert=client.pem&sslkey=client.key";
    p.write("sub/rowcall.toml", format!("database = '{files}'"));
    p.rowcall(&["migrate", "--config", "sub/rowcall.toml"]).ok();
}

fn a_protection_that_cannot_be_given_is_refused(p: &Project) {
    let status = |name, value| p.spawn(p.command(&["status"]).env(name, value)).wait();
    for (name, asking, harmless) in [
        ("PGCHANNELBINDING", "require", "prefer"),
        ("PGGSSENCMODE", "require", "disable"),
        ("PGREQUIREAUTH", "scram-sha-256", ""),
        ("PGREQUIREPEER", "postgres", ""),
        ("PGSERVICE", "bank", ""),
        ("PGSSLCERTMODE", "require", "allow"),
        ("PGSSLCRL", "revoked.pem", ""),
        ("PGSSLCRLDIR", "revoked", ""),
        ("PGSSLMINPROTOCOLVERSION", "TLSv1.3", "TLSv1.2"),
        ("PGSSLNEGOTIATION", "direct", "postgres"),
    ] {
        assert_mentions(&status(name, asking).exits(1), &[name, "Rowcall cannot", "unset it"]);
        status(name, harmless).ok();
    }
    // The shared server offers no TLS.
    assert_mentions(&status("PGREQUIRESSL", "1").exits(1), &["TLS"]);
}

fn misspelt_variables_are_refused(p: &Project) {
    for (name, value, hint) in [
        ("PGSSLMODE", "verify_full", "did you mean 'verify-full'?"),
        ("PGTARGETSESSIONATTRS", "readwrite", "did you mean 'read-write'?"),
        ("PGCONNECT_TIMEOUT", "5s", "whole seconds"),
    ] {
        let refusal = p.spawn(p.command(&["status"]).env(name, value)).wait().exits(1);
        assert_mentions(&refusal, &[name, hint]);
    }
}

fn the_first_fitting_host_is_used(p: &Project) {
    let server = Server::start(p.kind, &["--default-transaction-read-only=on"]);
    let replica = Connection::new(p.kind, &server.url);
    replica.sql("SET default_transaction_read_only = off");
    replica.sql(&format!("CREATE DATABASE {}", p.name()));
    let host_of = |url: &str| url.split(['@', '/']).nth(3).expect("a host").to_owned();
    let (read_only, writable) = (host_of(&server.url), host_of(&p.url));
    let silent = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let silent = silent.local_addr().expect("an address");
    let at = |hosts: &str, options: &str| {
        p.settings_at(&format!("{}?{options}", p.url.replace(&writable, hosts)), "");
    };

    // Only the writable one has Rowcall's tables.
    at(&format!("{read_only},{writable}"), "");
    assert_mentions(&p.rowcall(&["status"]).exits(1), &["no Rowcall tables"]);
    at(&format!("{writable},{read_only}"), "target_session_attrs=read-only");
    assert_mentions(&p.rowcall(&["status"]).exits(1), &["no Rowcall tables"]);
    at(&format!("{writable},{read_only}"), "target_session_attrs=prefer-standby");
    p.rowcall(&["status"]).ok();
    at(&format!("{writable},{read_only}"), "target_session_attrs=standby");
    let refusal = p.rowcall(&["status"]).exits(1);
    assert_mentions(&refusal, &[&format!("{read_only}: the server is a primary")]);

    let options = "target_session_attrs=read-write&connect_timeout=3";
    at(&format!("{silent},{read_only},{writable}"), options);
    p.map("m").step("a", "NOOP");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
}
