//! One module for each command, or for a few that belong together.

mod backfill;
mod check;
#[cfg_attr(not(feature = "console"), path = "console_left_out.rs")]
mod console;
mod forecast;
mod graph;
mod init;
mod logs;
mod manual;
mod maps;
mod migrate;
mod nodes;
mod operate;
mod overview;
mod peek;
mod purge;
mod run;
mod schedules;
mod serve;
mod servers;
mod skipped;
mod status;
mod submit;
mod triggers;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
pub use forecast::ForecastArgs;
use operate::operate;
pub use peek::PeekArgs;
use rowcall_client::export;
use rowcall_common::operator::Verb;
use rowcall_taskserver::Registry;
pub use triggers::TriggersArgs;

use crate::arguments::{Arguments, CliCommand, StatusArgs};
use crate::terminal;

pub async fn execute(arguments: Arguments, registry: Registry) -> Result<ExitCode> {
    let global = &arguments.global;
    terminal::remember_settings(global.config.as_deref(), global.database.as_deref());
    let client = || global.client();
    match &arguments.command {
        CliCommand::Run(options) => return run::run(&client()?, options, registry).await,
        CliCommand::Submit(options) => return submit::submit(&client()?, options).await,
        CliCommand::Init { dir } => init::init(dir),
        CliCommand::Migrate(options) => migrate::migrate(&client()?, options).await,
        CliCommand::Apply { files } => maps::apply(&client()?, files).await,
        CliCommand::Export { map } => {
            terminal::print(&export(&mut client()?.open().await?, map.trim()).await?)
        }
        CliCommand::Check { files, artifacts, skeleton } if *artifacts || *skeleton => {
            check::print_artifacts(files, *skeleton)
        }
        CliCommand::Check { files, .. } if files.is_empty() => {
            check::check_project(&client()?, registry).await
        }
        CliCommand::Check { files, .. } => check::check_files(global, files, registry).await,
        CliCommand::Peek(options) => peek::peek(&client()?, options, registry).await,
        CliCommand::Graph(options) => graph::graph(global, options).await,
        CliCommand::Controller { name, listening } => {
            serve::controller(&client()?, name.as_deref(), listening).await
        }
        CliCommand::Taskserver { serving, listening } => {
            serve::taskserver(&client()?, serving, listening, registry).await
        }
        CliCommand::Serve { serving, listening, no_console } => {
            serve::serve(&client()?, serving, (!no_console).then_some(listening), registry).await
        }
        CliCommand::Console(listening) => console::console(&client()?, listening).await,
        CliCommand::Status(StatusArgs { eventid: Some(eventid), format, .. }) => {
            status::status(&client()?, eventid, *format).await
        }
        CliCommand::Status(options) if options.is_search() => {
            overview::search(&client()?, options).await
        }
        CliCommand::Forecast(options) => forecast::forecast(&client()?, options).await,
        CliCommand::Status(options) => overview::overview(&client()?, options).await,
        CliCommand::Logs(options) => logs::logs(&client()?, options).await,
        CliCommand::Skipped(options) => skipped::skipped(&client()?, options).await,
        CliCommand::Servers(format) => servers::servers(&client()?, *format).await,
        CliCommand::Schedules(options) => schedules::schedules(&client()?, options).await,
        CliCommand::Triggers(options) => triggers::triggers(&client()?, options).await,
        CliCommand::Backfill(options) => backfill::backfill(&client()?, options).await,
        CliCommand::Suspend(it) => operate(&client()?, it.command(Verb::Suspend), false).await,
        CliCommand::Resume(it) => operate(&client()?, it.command(Verb::Resume), false).await,
        CliCommand::Stop(it) => operate(&client()?, it.command(Verb::Stop), false).await,
        CliCommand::Kill(it) => operate(&client()?, it.command(Verb::Kill), false).await,
        CliCommand::Retry(it) => operate(&client()?, it.command(Verb::Retry), false).await,
        CliCommand::Skip(it) => operate(&client()?, it.command(), false).await,
        CliCommand::Abandon(it) => operate(&client()?, it.command(), false).await,
        CliCommand::Restart(options) => operate::restart(&client()?, options).await,
        CliCommand::Purge(options) => purge::purge(&client()?, options).await,
        CliCommand::Completions { shell } => manual::completions(*shell),
        CliCommand::Man { dir } => manual::man(dir),
    }
    .map(|()| ExitCode::SUCCESS)
}
