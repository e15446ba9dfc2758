//! The databases' own command-line clients, which tests take as the measure of what is right.

use std::io::{Seek, Write};
use std::process::Command;

use url::Url;

use crate::{Connection, Kind};

impl Connection {
    /// What `psql`, `mariadb` or `sqlite3` prints for the statements, in a session of its own: a
    /// line for each row, with tabs between the columns and NULL as `NULL`.
    #[track_caller]
    pub fn client(&self, sql: &str) -> String {
        let mut input = tempfile::tempfile().expect("a temporary file");
        input.write_all(sql.as_bytes()).and_then(|()| input.rewind()).expect("the statements");
        let output = self.client_command().stdin(input).output().expect("the database's client");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{errors}\nin: {sql:.2000}");
        String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()
    }

    fn client_command(&self) -> Command {
        let url = Url::parse(&self.url).expect("a database's URL");
        let mut command = Command::new(self.kind.pick("sqlite3", "psql", "mariadb"));
        match self.kind {
            Kind::Sqlite => command
                .args(["-bail", "-cmd", ".timeout 90000", "-separator", "\t", "-nullvalue", "NULL"])
                .arg(url.path()),
            Kind::Postgres => command
                .args(["-XAtq", "-F", "\t", "-P", "null=NULL", "-v", "ON_ERROR_STOP=1", &self.url])
                .env("PGCLIENTENCODING", "UTF8")
                .env_remove("PGTZ")
                .env_remove("PGDATESTYLE"),
            Kind::MariaDb | Kind::MySql => command
                .args(["--no-defaults", "-NB", "--binary-as-hex", "--protocol=tcp"])
                .arg("--default-character-set=utf8mb4")
                .args(["-h", url.host_str().expect("a host"), "-u", url.username()])
                .args(["-P", &url.port().unwrap_or(3306).to_string(), &url.path()[1..]])
                .env("MYSQL_PWD", url.password().unwrap_or_default()),
        };
        command
    }
}
