//! One module for each command, or for a few that belong together.

mod backfill;
mod broker;
mod calendar_csv;
mod check;
#[cfg_attr(not(feature = "console"), path = "console_left_out.rs")]
mod console;
mod graph;
mod init;
mod job_xml;
mod logs;
mod manual;
pub mod maps;
mod migrate;
mod nodes;
pub mod operate;
mod overview;
mod progress;
mod purge;
mod run;
mod schedules;
pub mod serve;
mod servers;
mod skipped;
mod status;
pub mod storing;
mod submit;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use operate::operate;
use rowcall_common::operator::Verb;
use rowcall_taskserver::Registry;

use crate::arguments::{Arguments, Command, Status};
use crate::project::Project;

pub async fn execute(arguments: Arguments, registry: Registry) -> Result<ExitCode> {
    let global = &arguments.global;
    let project = || Project::load(global);
    match &arguments.command {
        Command::Run(options) => return run::run(&project()?, options, registry).await,
        Command::Submit(options) => return submit::submit(&project()?, options).await,
        Command::Init { dir } => init::init(dir),
        Command::Migrate(options) => migrate::migrate(&project()?, options).await,
        Command::Apply { files } => maps::apply(&project()?, files).await,
        Command::Export { map } => maps::export(&project()?, map).await,
        Command::Check { files, artifacts, skeleton } if *artifacts || *skeleton => {
            job_xml::print_needs(files, *skeleton)
        }
        Command::Check { files, .. } if files.is_empty() => {
            check::check_project(&project()?, registry).await
        }
        Command::Check { files, .. } => check::check_files(global, files, registry).await,
        Command::Graph(options) => graph::graph(global, options).await,
        Command::Controller { name, listening } => {
            serve::controller(&project()?, name.as_deref(), listening).await
        }
        Command::Taskserver { serving, listening } => {
            serve::taskserver(&project()?, serving, listening, registry).await
        }
        Command::Serve { serving, listening, no_console } => {
            serve::serve(&project()?, serving, (!no_console).then_some(listening), registry).await
        }
        Command::Console(listening) => console::console(&project()?, listening).await,
        Command::Status(Status { eventid: Some(eventid), format, .. }) => {
            status::status(&project()?, eventid, *format).await
        }
        Command::Status(options) => overview::overview(&project()?, options).await,
        Command::Logs(options) => logs::logs(&project()?, options).await,
        Command::Skipped(options) => skipped::skipped(&project()?, options).await,
        Command::Servers(format) => servers::servers(&project()?, *format).await,
        Command::Schedules(options) => schedules::schedules(&project()?, options).await,
        Command::Backfill(options) => backfill::backfill(&project()?, options).await,
        Command::Suspend(order) => operate(&project()?, &[order.command(Verb::Suspend)]).await,
        Command::Resume(order) => operate(&project()?, &[order.command(Verb::Resume)]).await,
        Command::Stop(order) => operate(&project()?, &[order.command(Verb::Stop)]).await,
        Command::Kill(order) => operate(&project()?, &[order.command(Verb::Kill)]).await,
        Command::Retry(order) => operate(&project()?, &[order.command(Verb::Retry)]).await,
        Command::Skip(order) => operate(&project()?, &[order.command(Verb::Skip)]).await,
        Command::Abandon(order) => operate(&project()?, &[order.command(Verb::Abandon)]).await,
        Command::Restart(options) => operate::restart(&project()?, options).await,
        Command::Purge(options) => purge::purge(&project()?, options).await,
        Command::Completions { shell } => manual::completions(*shell),
        Command::Man { dir } => manual::man(dir),
    }
    .map(|()| ExitCode::SUCCESS)
}
