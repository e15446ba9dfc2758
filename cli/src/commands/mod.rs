//! One module for each command, or for a few that belong together.

mod backfill;
mod check;
#[cfg_attr(not(feature = "console"), path = "console_left_out.rs")]
mod console;
mod graph;
mod init;
mod logs;
mod manual;
mod maps;
mod migrate;
mod nodes;
mod operate;
mod overview;
mod purge;
mod run;
mod schedules;
mod serve;
mod servers;
mod skipped;
mod status;
mod submit;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use operate::operate;
use rowcall_common::operator::Verb;
use rowcall_taskserver::Registry;

use crate::arguments::{Arguments, Command, Status};
use crate::terminal;

pub async fn execute(arguments: Arguments, registry: Registry) -> Result<ExitCode> {
    let global = &arguments.global;
    terminal::remember_settings(global.config.as_deref(), global.database.as_deref());
    let client = || global.client();
    match &arguments.command {
        Command::Run(options) => return run::run(&client()?, options, registry).await,
        Command::Submit(options) => return submit::submit(&client()?, options).await,
        Command::Init { dir } => init::init(dir),
        Command::Migrate(options) => migrate::migrate(&client()?, options).await,
        Command::Apply { files } => maps::apply(&client()?, files).await,
        Command::Export { map } => terminal::print(&client()?.export(map).await?),
        Command::Check { files, artifacts, skeleton } if *artifacts || *skeleton => {
            check::print_artifacts(files, *skeleton)
        }
        Command::Check { files, .. } if files.is_empty() => {
            check::check_project(&client()?, registry).await
        }
        Command::Check { files, .. } => check::check_files(global, files, registry).await,
        Command::Graph(options) => graph::graph(global, options).await,
        Command::Controller { name, listening } => {
            serve::controller(&client()?, name.as_deref(), listening).await
        }
        Command::Taskserver { serving, listening } => {
            serve::taskserver(&client()?, serving, listening, registry).await
        }
        Command::Serve { serving, listening, no_console } => {
            serve::serve(&client()?, serving, (!no_console).then_some(listening), registry).await
        }
        Command::Console(listening) => console::console(&client()?, listening).await,
        Command::Status(Status { eventid: Some(eventid), format, .. }) => {
            status::status(&client()?, eventid, *format).await
        }
        Command::Status(options) => overview::overview(&client()?, options).await,
        Command::Logs(options) => logs::logs(&client()?, options).await,
        Command::Skipped(options) => skipped::skipped(&client()?, options).await,
        Command::Servers(format) => servers::servers(&client()?, *format).await,
        Command::Schedules(options) => schedules::schedules(&client()?, options).await,
        Command::Backfill(options) => backfill::backfill(&client()?, options).await,
        Command::Suspend(it) => operate(&client()?, it.command(Verb::Suspend), false).await,
        Command::Resume(it) => operate(&client()?, it.command(Verb::Resume), false).await,
        Command::Stop(it) => operate(&client()?, it.command(Verb::Stop), false).await,
        Command::Kill(it) => operate(&client()?, it.command(Verb::Kill), false).await,
        Command::Retry(it) => operate(&client()?, it.command(Verb::Retry), false).await,
        Command::Skip(it) => operate(&client()?, it.command(Verb::Skip), false).await,
        Command::Abandon(it) => operate(&client()?, it.command(Verb::Abandon), false).await,
        Command::Restart(options) => operate::restart(&client()?, options).await,
        Command::Purge(options) => purge::purge(&client()?, options).await,
        Command::Completions { shell } => manual::completions(*shell),
        Command::Man { dir } => manual::man(dir),
    }
    .map(|()| ExitCode::SUCCESS)
}
