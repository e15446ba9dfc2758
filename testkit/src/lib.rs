//! Drives Rowcall from outside, as its users do: rows, files, the command line and signals.
//!
//! It shares no code with the product. Every helper panics when it fails, and a [`Project`] that is
//! dropped by a panic prints its processes' logs.

mod broker;
mod client;
mod clock;
mod console;
mod database;
mod dump;
mod locations;
mod mail;
mod maps;
mod process;
mod project;
mod proxy;
mod server;
mod work;

pub use broker::{Broker, Stomp};
pub use clock::HostClock;
pub use console::{Console, Reply};
pub use database::{Connection, Database, Kind};
pub use locations::Remote;
pub use maps::{Map, Step};
pub use nix::sys::signal::Signal;
pub use process::{Output, Process, is_alive};
pub use project::Project;
pub use proxy::Proxy;
pub use server::Server;
pub use work::Hold;

use std::time::{Duration, Instant, UNIX_EPOCH};

/// Only a failing test waits this long, so it can be generous to a loaded machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until the answer is `Ok`. After 90 seconds it panics with the last `Err`.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match ask() {
            Ok(answer) => return answer,
            Err(lack) => assert!(start.elapsed() < PATIENCE, "gave up waiting for {lack}"),
        }
        let pause = start.elapsed() / 4;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(100)));
    }
}

/// Waits until the condition holds.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).ok_or_else(|| what.to_owned()));
}

/// The instant that a firing's id or `scheduled_at` ends in, in seconds since 1970.
#[track_caller]
pub fn second_of(text: &str) -> u64 {
    let time =
        humantime::parse_rfc3339(text.rsplit('@').next().unwrap_or(text)).expect("an instant");
    time.duration_since(UNIX_EPOCH).expect("a time after 1970").as_secs()
}

/// Seconds since 1970.
pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().expect("a time after 1970").as_secs_f64()
}

/// Asserts that the text holds each of the parts.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// Makes tests of functions that take a `&Project`, one for each database named.
///
/// `on_databases!([mariadb, mysql]: first, second)` gives `first::mariadb`, `first::mysql` and so on.
/// Plain `cargo test` ignores those that need a database server. To have it ignore the one on SQLite
/// too, put `ignore = "needs ActiveMQ: run scripts/test",` before the databases.
#[macro_export]
macro_rules! on_databases {
    ($(ignore = $reason:literal,)? [$($kind:ident),+]: $($test:ident),+ $(,)?) => {
        $crate::tests!(project [$($reason)?] [$($kind),+] $($test),+);
    };
}

/// [`on_databases`] for SQLite, PostgreSQL, MariaDB and MySQL.
#[macro_export]
macro_rules! on_every_database {
    (ignore = $reason:literal, $($test:ident),+ $(,)?) => {
        $crate::on_databases!(ignore = $reason, [sqlite, postgres, mariadb, mysql]: $($test),+);
    };
    ($($test:ident),+ $(,)?) => {
        $crate::on_databases!([sqlite, postgres, mariadb, mysql]: $($test),+);
    };
}

/// [`on_every_database`] for functions that take a [`Kind`], and do not need the binary.
#[macro_export]
macro_rules! on_every_kind {
    ($($test:ident),+ $(,)?) => {
        $crate::tests!(kind [] [sqlite, postgres, mariadb, mysql] $($test),+);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! tests {
    (@module $takes:ident $reason:tt [$($kind:ident),+] $test:ident) => {
        mod $test {
            $($crate::tests!(@ignore $kind $reason
                fn $kind() {
                    let kind: $crate::Kind = stringify!($kind).parse().expect("a kind of database");
                    super::$test($crate::tests!(@argument $takes kind));
                }
            );)+
        }
    };
    (@argument kind $kind:ident) => { $kind };
    (@argument project $kind:ident) => { &$crate::Project::new(env!("CARGO_BIN_EXE_rowcall"), $kind) };
    (@ignore sqlite [] $test:item) => { #[test] $test };
    (@ignore $kind:ident [] $test:item) => {
        #[test]
        #[ignore = "needs a database server: run scripts/test"]
        $test
    };
    (@ignore $kind:ident [$reason:literal] $test:item) => { #[test] #[ignore = $reason] $test };
    ($takes:ident $reason:tt $kinds:tt $($test:ident),+) => {
        $($crate::tests!(@module $takes $reason $kinds $test);)+
    };
}
