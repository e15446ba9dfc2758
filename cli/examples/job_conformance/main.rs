//! The conformance run: the job files of the Jakarta Batch TCK, on artifacts and assertions that
//! are written here. docs/testing.md says what the folder must hold.
//!
//! `job_conformance FOLDER [DATABASE...]`, where a database is `sqlite`, `postgres`, `mariadb` or
//! `mysql`.

mod artifacts;
mod chunks;
mod flows;
#[path = "../../tests/behaviour/job_kit/mod.rs"]
mod job_kit;
mod operator;
mod other_files;
#[path = "../../tests/behaviour/program.rs"]
mod program;
mod transactions;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use job_kit::{Ended, Rig, Running};
use rowcall_testkit::{Kind, Project};

/// One database's project, and the folder of job files.
struct Tck<'a> {
    p: &'a Project,
    rig: Rig,
    folder: &'a Path,
}

impl Tck<'_> {
    fn file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("tck/{name}.xml"))
    }

    #[track_caller]
    fn start(&self, name: &str, parameters: &str) -> Running<'_> {
        self.rig.start(&self.file(name), parameters)
    }

    #[track_caller]
    fn run(&self, name: &str, parameters: &str) -> Ended<'_> {
        self.start(name, parameters).end()
    }

    #[track_caller]
    fn cannot_start(&self, name: &str) {
        assert_eq!(
            self.rig.refusal(self.rig.operator.start_file(self.file(name), &Default::default())),
            "JobStart"
        );
    }
}

/// A test class of the TCK, with one case for each of its portable, enabled tests.
struct Class {
    name: &'static str,
    cases: Vec<(&'static str, Case)>,
}

type Case = fn(&Tck<'_>);

/// `class!(Name: "a case" => |t| expression; …)`
macro_rules! class {
    ($name:ident: $($case:literal => |$tck:ident| $body:expr;)+) => {
        crate::Class { name: stringify!($name), cases: vec![$(($case, |$tck| { $body; })),+] }
    };
}
use class;

/// Returns whether all cases have passed.
fn run_on(kind: Kind, folder: &Path) -> bool {
    let p = Project::new(std::env::current_exe().expect("this program"), kind);
    p.settings("[controller]\nsystem_properties = 'file.name.junit=myfile2'");
    transactions::prepare(&p);
    other_files::prepare(&p);
    let tck = Tck { p: &p, rig: Rig::new(&p, artifacts::registry()), folder };
    let portable =
        [flows::classes(), chunks::classes(), operator::classes()].into_iter().flatten().collect();
    let groups: [(_, Vec<_>); 3] = [
        ("portable TCK tests", portable),
        ("TCK transaction tests", vec![transactions::class()]),
        ("further checks", vec![other_files::class()]),
    ];
    let mut all_passed = true;
    for (group, classes) in groups {
        let (mut passed, mut total) = (0, 0);
        for Class { name, cases } in classes {
            for (case, run) in cases {
                let has_passed = catch_unwind(AssertUnwindSafe(|| run(&tck))).is_ok();
                println!(
                    "{} {} {name}: {case}",
                    if has_passed { "ok    " } else { "FAILED" },
                    kind.name()
                );
                (passed, total) = (passed + u32::from(has_passed), total + 1);
            }
        }
        println!("{}: {passed} of {total} {group} passed", kind.name());
        all_passed &= passed == total;
    }
    all_passed
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // The run starts this same program as its `rowcall`.
    let Some(folder) = arguments.first().map(Path::new).filter(|it| it.join("tck").is_dir()) else {
        return rowcall::main(rowcall::Registry::default());
    };
    let folder = &std::path::absolute(folder).expect("a folder");
    let mut kinds: Vec<Kind> =
        arguments[1..].iter().map(|it| it.parse().expect("a database")).collect();
    kinds.extend(kinds.is_empty().then_some(Kind::Sqlite));
    let all_passed = std::thread::scope(|scope| {
        let runs: Vec<_> =
            kinds.into_iter().map(|kind| scope.spawn(move || run_on(kind, folder))).collect();
        runs.into_iter().all(|run| run.join().unwrap_or(false))
    });
    if all_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
