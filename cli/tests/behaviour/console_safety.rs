//! Who the console lets in, and that its API keeps to its OpenAPI document.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::net::TcpListener;
use std::path::Path;

use rowcall_testkit::{Console, Project, assert_mentions, on_databases};
use serde_json::{Value, json};

on_databases!([sqlite]:
    only_health_and_login_answer_without_a_token,
    a_viewer_cannot_act,
    other_sites_and_hosts_are_refused,
    sizes_are_limited_and_headers_strict,
    a_token_is_made_and_a_taken_port_is_told,
    the_scripts_types_are_those_of_the_api,
);
on_databases!([postgres]: no_generated_request_makes_a_server_error);

const EVENT: &str = r#"{"nodemapid": "m"}"#;

/// The method and path of each operation in the OpenAPI document, with `e` for any id.
fn operations(console: &Console) -> Vec<(String, String)> {
    let document = console.read("/api/openapi.json");
    let mut all = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let steps: Vec<_> =
            path.split('/').map(|it| if it.starts_with('{') { "e" } else { it }).collect();
        all.extend(
            methods.as_object().unwrap().keys().map(|it| (it.to_uppercase(), steps.join("/"))),
        );
    }
    assert!(all.len() > 20);
    all
}

fn log_in(console: &Console, token: &str) -> String {
    let reply = console.send("POST", "/login", &[], &format!("token={token}"));
    assert_mentions(reply.header("set-cookie"), &["HttpOnly", "SameSite=Lax"]);
    assert!(!reply.header("set-cookie").contains(token));
    format!("Cookie: {}", reply.header("set-cookie").split(';').next().unwrap())
}

fn only_health_and_login_answer_without_a_token(p: &Project) {
    let console = p.console();
    let pages =
        ["/", "/events", "/events/e", "/maps/e", "/schedules", "/submit", "/editor", "/nowhere"];
    let files = [
        "/assets/app.js",
        "/assets/styles/base.css",
        "/api/openapi.json",
        "/api/nowhere",
        "/healthz/",
        "/login/x",
    ];
    let mut routes = operations(&console);
    routes.extend(pages.iter().chain(&files).map(|path| ("GET".to_owned(), (*path).to_owned())));
    routes.extend(
        ["POST", "DELETE", "OPTIONS"].map(|method| (method.to_owned(), "/logout".to_owned())),
    );
    routes.retain(|(_, path)| path != "/healthz");

    let cookie = log_in(&console, Console::TOKEN);
    assert_eq!(console.send("GET", "/api/overview", &[&cookie], "").status, 200);
    let prolonged = cookie.replacen("=1", "=2", 1);
    let wrong = format!("{}x", console.bearer());
    for (method, path) in &routes {
        for proof in ["Accept: text/html", "Authorization: Bearer ", &wrong, &prolonged] {
            assert_eq!(
                console.send(method, path, &[proof], "").status,
                401,
                "{method} {path} with {proof}"
            );
        }
    }
    let status = |path: &str| console.send("GET", path, &[], "").status;
    assert_eq!(
        [status("/healthz"), status("/login"), status("/login?token=guess")],
        [200, 200, 401]
    );
    assert_eq!(status(&format!("/api/overview?token={}", Console::TOKEN)), 401);

    for (next, location) in [
        ("%2Fevents%3Fq%3D1", "/events?q=1"),
        ("//example.invalid", "/"),
        ("/%5Cexample.invalid", "/"),
        ("/%0D%0Ax", "/"),
    ] {
        let reply =
            console.send("GET", &format!("/login?token={}&next={next}", Console::TOKEN), &[], "");
        assert_eq!((reply.status, reply.header("location")), (303, location));
    }
    assert!(!console.send("GET", "/login?next=/%22%3E%3Cb%3E", &[], "").body.contains("<b>"));
}

fn a_viewer_cannot_act(p: &Project) {
    p.map("m");
    let viewer = Console { token: Console::VIEWER_TOKEN.to_owned(), ..p.console() };
    let cookie = log_in(&viewer, Console::VIEWER_TOKEN);
    assert_eq!(viewer.read("/api/session")["access"], "viewer");
    for (method, path) in operations(&viewer) {
        if method == "GET" {
            assert!([200, 404].contains(&viewer.get(&path).status), "{path}");
        } else {
            viewer.post(&path, EVENT).refuses(403, "may only look");
            viewer
                .send("POST", &path, &[&cookie, "Sec-Fetch-Site: same-origin"], EVENT)
                .refuses(403, "may only look");
        }
    }
    assert_eq!(p.count("bt_events"), 0);
}

fn other_sites_and_hosts_are_refused(p: &Project) {
    p.settings("[console]\nhosts = ['batch.example.invalid']");
    p.map("m");
    let console = p.console();
    let (cookie, bearer) = (log_in(&console, Console::TOKEN), console.bearer());
    let submit = |headers: &[&str]| console.send("POST", "/api/events", headers, EVENT);
    for origin in [
        "Origin: http://other.invalid",
        "Origin: null",
        "Origin: http://127.0.0.1",
        "Sec-Fetch-Site: same-site",
    ] {
        for proof in [&cookie, &bearer] {
            submit(&[proof, origin]).refuses(403, "the console's own pages");
        }
    }
    submit(&[&cookie]).refuses(403, "the console's own pages");
    for host in [
        "Host: other.invalid",
        "Host: localhost.other.invalid",
        "Host: other.invalid@localhost",
        "Host: 192.0.2.1",
    ] {
        submit(&[&bearer, host]).refuses(403, "console.hosts");
        console.send("GET", "/login", &[host], "").refuses(403, "console.hosts");
    }
    assert_eq!(p.count("bt_events"), 0);

    submit(&[&cookie, &format!("Origin: http://{}", console.address)]).json(201);
    for host in ["Host: localhost:8080", "Host: [::1]:7070", "Host: Batch.Example.Invalid"] {
        submit(&[&bearer, host]).json(201);
    }
}

fn sizes_are_limited_and_headers_strict(p: &Project) {
    p.map("m");
    let console = p.console();
    let described = |bytes| json!({ "nodemapid": "m", "description": "x".repeat(bytes) });
    console.post("/api/events", described(3 << 20)).refuses(413, "limit of 2097152 bytes");
    console.post("/api/events", described(20_000)).refuses(400, "limit of 16000 bytes");
    console.send("POST", "/login", &[], &"x".repeat(5000)).refuses(413, "limit");
    console.get("/api/events/%FF").refuses(400, "UTF-8");
    assert_eq!(
        console.send("DELETE", "/api/events", &[&console.bearer()], "").header("allow"),
        "GET, POST"
    );
    for path in ["/", "/login", "/api/overview", "/api/nowhere", "/assets/app.js"] {
        let reply = console.get(path);
        let policy = reply.header("content-security-policy");
        assert_mentions(policy, &["default-src 'none'", "frame-ancestors 'none'"]);
        assert!(
            !policy.contains("unsafe") && reply.header("x-content-type-options") == "nosniff",
            "{path}"
        );
    }
}

fn a_token_is_made_and_a_taken_port_is_told(p: &Project) {
    // At most one of them gets the default port.
    let [first, second] = [(); 2].map(|()| Console::of(p.start(&["serve"])));
    assert!(
        first.address != second.address && first.token != second.token && first.token.len() == 32
    );
    for console in [&first, &second] {
        assert!(console.address.starts_with("127.0.0.1:"));
        assert_eq!(console.read("/api/session")["access"], "operator");
    }
    let log = first.process.stderr() + &second.process.stderr();
    assert!(log.contains("127.0.0.1:7070 is taken") && !log.contains(&first.token), "{log}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_mentions(
        &p.rowcall(&["serve", "--listen", &address]).exits(1),
        &["cannot listen on", &address],
    );
    for (settings, cause) in [
        ("token = '${ROWCALL_UNSET}'", "ROWCALL_UNSET is not set"),
        ("token = ''", "console.token is not usable"),
        ("token = 'hunter2'\nviewer_token = 'hunter2'", "must differ"),
    ] {
        p.settings(&format!("[console]\nlisten = '127.0.0.1:0'\n{settings}"));
        let printed = p.rowcall(&["console"]).exits(1);
        assert!(printed.contains(cause) && !printed.contains("hunter2"), "{printed}");
        p.rowcall(&["status"]).ok();
    }
}

fn no_generated_request_makes_a_server_error(p: &Project) {
    p.write("m.toml", "[maps.m.steps]\na = { task = 'WORK', splitby = 'item' }\n[schedules.s]\nmap = 'm'\ncron = '0 0 1 1 *'");
    p.rowcall(&["apply", "m.toml"]).ok();
    p.fail("e/a:2");
    let console = p.listen(&["serve"]);
    assert_eq!(p.run("e", "m", "item=1..3"), "FAILED");
    let url = format!("http://{}/api/openapi.json", console.address);
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let run = ["run", &url, "--header", &console.bearer(), "--checks", checks, "--seed", "1"];
    let size = [
        "--phases",
        "fuzzing",
        "--max-examples",
        "25",
        "--mode",
        "all",
        "--suppress-health-check",
        "all",
    ];
    // Made-up ids would hardly ever get past a 404.
    p.write(
        "schemathesis.toml",
        "[parameters]\n'path.eventid' = 'e'\n'path.nodemapid' = 'm'\n'path.scheduleid' = 's'",
    );
    let printed = p.spawn(p.python_tool("schemathesis", &run).args(size)).wait().ok();
    assert_mentions(&printed, &[&format!("Tested: {}", operations(&console).len())]);
    assert!(p.count("bt_commands") > 0, "no command was generated");
}

fn typescript(schema: &Value) -> String {
    let each = |key: &str, spell: &dyn Fn(&Value) -> String| {
        Some(schema[key].as_array()?.iter().map(spell).collect::<Vec<_>>().join(" | "))
    };
    let of_type = |name: &Value| typescript(&json!({ "type": name, "items": schema["items"] }));
    if let Some(reference) = schema["$ref"].as_str() {
        return reference.rsplit('/').next().unwrap().to_owned();
    } else if let Some(union) =
        each("anyOf", &typescript).or(each("enum", &Value::to_string)).or(each("type", &of_type))
    {
        return union;
    } else if let Some(fields) = schema["properties"].as_object() {
        let field = |(name, schema)| format!("    {name}: {};\n", typescript(schema));
        return format!("{{\n{}  }}", fields.iter().map(field).collect::<String>());
    }
    match schema["type"].as_str() {
        Some("array") => format!("{}[]", typescript(&schema["items"])),
        Some("object") => {
            format!("Record<string, {}>", typescript(&schema["additionalProperties"]))
        }
        Some("integer") => "number".to_owned(),
        other => other.unwrap_or("unknown").to_owned(),
    }
}

/// The type checker holds the pages' scripts to this file, and this test holds the file to the API.
fn the_scripts_types_are_those_of_the_api(p: &Project) {
    let document = p.console().read("/api/openapi.json");
    let mut types = "// The API's answers. A test makes this file from /api/openapi.json.\n\ndeclare namespace Api {\n".to_owned();
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        let is_request = schema["additionalProperties"] == false || name == "Parameters";
        types.extend((!is_request).then(|| format!("  type {name} = {};\n", typescript(schema))));
    }
    types += "}\n";
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../console/api.d.ts");
    if std::fs::read_to_string(&file).unwrap_or_default() != types {
        std::fs::write(&file, types).unwrap();
        panic!(
            "console/api.d.ts was out of date, and has been rewritten; run scripts/lint and commit it"
        );
    }
}

#[test]
fn no_token_is_printed_into_the_journal() {
    let p = Project::new(env!("CARGO_BIN_EXE_rowcall"), rowcall_testkit::Kind::Sqlite);
    let as_service =
        r#"JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/1) exec "$0" console --listen 127.0.0.1:0"#;
    let console = p.spawn(&mut p.program("sh", &["-c", as_service, env!("CARGO_BIN_EXE_rowcall")]));
    console.wait_for_log("set console.token");
    rowcall_testkit::wait_until("the address", || console.stdout().contains("The console is at"));
    assert!(!console.stdout().contains("token="));
}
