//! The command line's grammar and help.

use std::num::NonZeroU32;
use std::path::PathBuf;

use chrono::{DateTime, NaiveDate, Utc};
use clap::{Args, Parser, Subcommand, ValueEnum};
use rowcall_client::Client;
use rowcall_common::{Params, Timestamp, params};
use rowcall_config::Seconds;
use rowcall_controller::schedule::{Bound, parse_date};

use crate::commands::{ForecastArgs, PeekArgs, TriggersArgs};

/// A batch framework whose queue is your own database.
#[derive(Parser)]
#[command(name = "rowcall", version, max_term_width = 100)]
#[command(
    after_help = "Example:\n  rowcall init demo && cd demo && rowcall run annual-report.toml"
)]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    /// Log one JSON object a line
    #[arg(long, global = true, help_heading = "Settings")]
    pub log_json: bool,
    #[command(subcommand)]
    pub command: CliCommand,
}

#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Global {
    /// The settings file [default: rowcall.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A postgres://, mysql:// or sqlite:// URL, which wins over the settings
    #[arg(long, global = true, value_name = "URL")]
    pub database: Option<String>,
}

impl Global {
    pub fn client(&self) -> rowcall_client::Result<Client> {
        Client::load(self.config.as_deref(), self.database.as_deref())
    }
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Write a working project, overwriting nothing
    #[command(after_help = "Example:\n  rowcall init demo")]
    Init {
        /// The folder, which is made if need be
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Create or upgrade the tables
    #[command(after_help = "Example:\n  rowcall migrate --database postgres://owner@db/batch")]
    Migrate(MigrateArgs),
    /// Store the maps, schedules, triggers and calendars of these files, in one transaction
    #[command(after_help = "Example:\n  rowcall apply annual-report.toml")]
    Apply {
        /// Map files, job XML, or calendars as CSV
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print a stored map, its sub-maps, schedules and triggers as a map file
    #[command(after_help = "Example:\n  rowcall export annual-report > copy.toml")]
    Export {
        /// The map's id
        map: String,
    },
    /// List every fault of these files or, with none, of the settings and all stored maps
    #[command(after_help = "Example:\n  rowcall check annual-report.toml taskdefine.toml")]
    Check {
        /// Map files, job XML, task definitions or settings; no database is needed for them
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// List the artifacts that the job XML needs
        #[arg(long, requires = "files")]
        artifacts: bool,
        /// Print a taskdefine.toml for them, to fill in
        #[arg(long, requires = "files", conflicts_with = "artifacts")]
        skeleton: bool,
    },
    /// Print the first records of a file or a chunk task, and propose how to load a file
    #[command(
        after_help = "Example:\n  rowcall peek in/payments.csv\n  rowcall peek PAYMENTS -p bizdate=2026-04-13 --all\n\n\
        It writes nothing. Exits with 1 if the input would fail its task."
    )]
    Peek(PeekArgs),
    /// Draw a map as a tree, or for Mermaid or Graphviz
    #[command(after_help = "Example:\n  rowcall graph annual-report --format mermaid")]
    Graph(GraphArgs),

    /// Take events and walk their maps; one controller leads and the others stand by
    #[command(after_help = "Example:\n  rowcall controller --config /etc/rowcall/rowcall.toml")]
    Controller {
        /// The name that `rowcall servers` shows [default: HOST-PID]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        listening: Listening,
    },
    /// Claim and run tasks
    #[command(after_help = "Example:\n  rowcall taskserver --name reports-1 --capacity 16")]
    Taskserver {
        #[command(flatten)]
        serving: Serving,
        #[command(flatten)]
        listening: Listening,
    },
    /// Be a controller, a task server and the console in one process
    #[command(after_help = "Example:\n  rowcall serve --capacity 4")]
    Serve {
        #[command(flatten)]
        serving: Serving,
        #[command(flatten)]
        listening: Listening,
        /// Leave out the console, and open no port
        #[arg(long, conflicts_with = "listen")]
        no_console: bool,
    },
    /// Serve the web console, the REST API and the metrics
    #[command(after_help = "Example:\n  rowcall console --listen 127.0.0.1:8080")]
    Console(Listening),

    /// Run one event to its end, with no other process needed
    #[command(
        after_help = "Example:\n  rowcall run annual-report.toml -p year=2025 --event-id RPT2025\n\n\
        Exits with 0 if the event is COMPLETED, 2 for a usage error, otherwise 1.\n\
        Ctrl-C stops the event and runs its finally nodes; a second one ends at once."
    )]
    Run(RunArgs),
    /// Insert an event, and print its id
    #[command(after_help = "Example:\n  rowcall submit annual-report -p 'dtpnum=001;002' --wait")]
    Submit(SubmitArgs),
    /// Show where an event is and why it waits or, with no id, what needs attention
    #[command(after_help = "Example:\n  rowcall status RPT2025")]
    Status(StatusArgs),
    /// Show when the running events and the coming firings of schedules are expected to end
    #[command(after_help = "Example:\n  rowcall forecast --hours 12")]
    Forecast(ForecastArgs),
    /// Print what an event's tasks printed
    #[command(after_help = "Example:\n  rowcall logs RPT2025 'departments[001]/finance' -f")]
    Logs(LogsArgs),
    /// Print the bad records that an event's chunk tasks skipped, each with its line and cause
    #[command(after_help = "Example:\n  rowcall skipped LOAD0412 load --records > to-mend.csv")]
    Skipped(SkippedArgs),
    /// List the controllers and task servers
    #[command(after_help = "Example:\n  rowcall servers --json")]
    Servers(Format),
    /// Show how schedules last went, when they fire next and what blocks them
    #[command(after_help = "Example:\n  rowcall schedules end-of-day --next 20")]
    Schedules(SchedulesArgs),
    /// Show when triggers last looked for files, and how their last events went
    #[command(after_help = "Example:\n  rowcall triggers payments --disable")]
    Triggers(TriggersArgs),
    /// Run a schedule's past instants that have not run, in order
    #[command(
        after_help = "Example:\n  rowcall backfill end-of-day --from 2026-03-01 --to 2026-03-31 --dry-run"
    )]
    Backfill(BackfillArgs),

    /// Start nothing new of an event, until it is resumed
    #[command(after_help = "Example:\n  rowcall suspend RPT2025 --reason 'ERP is down'")]
    Suspend(EventCommand),
    /// Go on with a suspended event
    #[command(after_help = "Example:\n  rowcall resume RPT2025")]
    Resume(EventCommand),
    /// End an event's running tasks, and run its finally nodes
    #[command(after_help = "Example:\n  rowcall stop RPT2025 --reason 'wrong input'")]
    Stop(EventCommand),
    /// End a running task, or those of a step, as failed attempts
    #[command(after_help = "Example:\n  rowcall kill RPT2025 'departments[002]/crm'")]
    Kill(TargetedCommand),
    /// Run failed or held tasks again, while their event runs
    #[command(after_help = "Example:\n  rowcall retry RPT2025 'extract[217]' -p timeout=60")]
    Retry(RerunCommand),
    /// Count a failed, held or waiting step or task as done
    #[command(
        after_help = "Example:\n  rowcall skip RPT2025 'extract[217]' --reason 'branch closed'"
    )]
    Skip(SkipArgs),
    /// Go on with a failed, stopped or rejected event or, with a target, run it again from there
    #[command(after_help = "Example:\n  rowcall restart RPT2025 total --dry-run")]
    Restart(RestartArgs),
    /// Close an ended event for good
    #[command(after_help = "Example:\n  rowcall abandon RPT2025 --reason 'replaced by RPT2025b'")]
    Abandon(AbandonArgs),
    /// Delete the history of ended events
    #[command(after_help = "Example:\n  rowcall purge --older-than 90d --dry-run")]
    Purge(PurgeArgs),

    /// Print the completions for a shell
    #[command(
        after_help = "Example:\n  rowcall completions bash > ~/.local/share/bash-completion/completions/rowcall"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages, one for each command
    #[command(after_help = "Example:\n  rowcall man ~/.local/share/man/man1")]
    Man {
        /// The folder, which is made if need be
        dir: PathBuf,
    },
}

#[derive(Args)]
pub struct MigrateArgs {
    /// Print the SQL and run none: that which upgrades the database, or else that for an empty one
    #[arg(long)]
    pub print: bool,
    /// Create only the table that tasks need in order to write to this source
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
}

#[derive(Args)]
pub struct MapChoice {
    /// A stored map's id, a .toml map file, or an .xml job
    #[arg(value_name = "MAP|FILE")]
    pub map_or_file: String,
    /// Which of a file's maps [default: the one that is no sub-map of another]
    #[arg(long)]
    pub map: Option<String>,
}

#[derive(Args)]
pub struct GraphArgs {
    #[command(flatten)]
    pub choice: MapChoice,
    /// How to draw it
    #[arg(long, value_enum, default_value = "tree")]
    pub format: GraphFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Tree,
    Mermaid,
    Dot,
}

#[derive(Args)]
pub struct Serving {
    /// The name that run logs and `rowcall servers` show [default: HOST-PID]
    #[arg(long)]
    pub name: Option<String>,
    /// The sum of the weights of the tasks that run at once [default: 8]
    #[arg(long, value_name = "WEIGHT")]
    pub capacity: Option<NonZeroU32>,
}

#[derive(Args)]
pub struct Listening {
    /// Where to serve HTTP: the console [default: 127.0.0.1:7070] or, for a controller or task
    /// server, just /healthz and /metrics [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
}

#[derive(Args)]
pub struct ParamArgs {
    /// Set one parameter; repeat it for more
    #[arg(short = 'p', long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    pairs: Vec<(String, String)>,
}

impl ParamArgs {
    pub fn all(&self) -> Params {
        self.pairs.iter().cloned().collect()
    }
}

#[derive(Args)]
pub struct EventOptions {
    #[command(flatten)]
    pub params: ParamArgs,
    /// The event's id; repeating one never starts a second event [default: the map's id and the time]
    #[arg(long, value_name = "ID")]
    pub event_id: Option<String>,
    /// Higher goes first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    /// What the event takes of the controller's capacity
    #[arg(long, default_value_t = 1)]
    pub weight: u32,
    /// A note for people
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub choice: MapChoice,
    #[command(flatten)]
    pub event: EventOptions,
    #[command(flatten)]
    pub serving: Serving,
    /// When going on with a failed or stopped event, give it today's definitions
    #[arg(long, requires = "event_id")]
    pub refresh: bool,
    /// Let the file replace stored maps and calendars that `run` has not stored itself
    #[arg(long)]
    pub replace: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct SubmitArgs {
    /// A stored map's id
    pub map: String,
    #[command(flatten)]
    pub event: EventOptions,
    /// Start no earlier than this, such as 2030-01-31T22:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = instant)]
    pub runat: Option<DateTime<Utc>>,
    /// Wait for the end, and exit with 0 only if the event is COMPLETED
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct StatusArgs {
    /// The event's id
    pub eventid: Option<String>,
    /// Without an id: the most events in each list
    #[arg(long, default_value_t = 10, value_name = "N")]
    pub limit: u32,
    /// List the events of this map, newest first
    #[arg(long, conflicts_with = "eventid")]
    pub map: Option<String>,
    /// List the events that have this parameter; repeat it for more
    #[arg(short = 'p', long = "param", value_name = "NAME=VALUE", value_parser = parameter, conflicts_with = "eventid")]
    pub params: Vec<(String, String)>,
    /// List the events that started on this day, in this host's zone
    #[arg(long, value_name = "DATE", value_parser = date, conflicts_with = "eventid")]
    pub on: Option<NaiveDate>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct LogsArgs {
    /// The event's id
    pub eventid: String,
    /// Only this step, task or sub-map, as `rowcall status` spells it
    pub path: Option<String>,
    /// Keep printing until the event ends
    #[arg(short, long)]
    pub follow: bool,
    /// Print long logs whole, from the files that keep them
    #[arg(long, conflicts_with = "follow")]
    pub full: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct SkippedArgs {
    /// The event's id
    pub eventid: String,
    /// Only this step, task or sub-map, as `rowcall status` spells it
    pub path: Option<String>,
    /// Only the records, as they stood in their file and under its header
    #[arg(long, conflicts_with = "json")]
    pub records: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct SchedulesArgs {
    /// Only the schedule of this id, in detail
    pub schedule: Option<String>,
    /// How many coming firings to show [default: 1 in the list, 5 in detail]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16))]
    pub next: Option<u16>,
    /// Let that schedule fire again, from now on
    #[arg(long, requires = "schedule", conflicts_with = "disable")]
    pub enable: bool,
    /// Let that schedule fire no more
    #[arg(long, requires = "schedule")]
    pub disable: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct BackfillArgs {
    /// The schedule's id
    pub schedule: String,
    /// The first day, in the schedule's zone, or a time with its own zone
    #[arg(long, value_name = "DATE", value_parser = bound)]
    pub from: Bound,
    /// The last day or time, which is included
    #[arg(long, value_name = "DATE", value_parser = bound)]
    pub to: Bound,
    /// Also run instants from times whose events have been purged, which may have run before
    #[arg(long)]
    pub purged_too: bool,
    /// Show what would run, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct EventCommand {
    /// The event's id
    pub eventid: String,
    /// Why, for the record in bt_commands
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// A name for this command; repeating one never gives it twice [default: a random one]
    #[arg(long, value_name = "TEXT", value_parser = rowcall_common::operator::checked_key)]
    pub key: Option<String>,
}

#[derive(Args)]
pub struct TargetedCommand {
    #[command(flatten)]
    pub event: EventCommand,
    /// The path of a step or task, as `rowcall status` spells it
    pub target: String,
}

#[derive(Args)]
pub struct SkipArgs {
    #[command(flatten)]
    pub command: TargetedCommand,
    /// An output of the work that was done by hand; repeat it for more
    #[arg(short = 'o', long = "output", value_name = "NAME=VALUE", value_parser = parameter)]
    pub outputs: Vec<(String, String)>,
}

#[derive(Args)]
pub struct AbandonArgs {
    #[command(flatten)]
    pub event: EventCommand,
    /// Let another event have its values of the map's unique_by
    #[arg(long)]
    pub release: bool,
}

#[derive(Args)]
pub struct RerunCommand {
    #[command(flatten)]
    pub event: EventCommand,
    /// The path of a step or task, as `rowcall status` spells it
    pub target: Option<String>,
    #[command(flatten)]
    pub params: ParamArgs,
}

#[derive(Args)]
pub struct RestartArgs {
    #[command(flatten)]
    pub command: RerunCommand,
    /// Give the event today's definitions first
    #[arg(long)]
    pub refresh: bool,
    /// Let loads insert the rows that they have committed again
    #[arg(long)]
    pub write_again: bool,
    /// Show what would run again, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// With --dry-run: print JSON
    #[arg(long, requires = "dry_run")]
    pub json: bool,
}

#[derive(Args)]
pub struct PurgeArgs {
    /// Only this event, however it ended
    #[arg(required_unless_present = "older_than")]
    pub eventid: Option<String>,
    /// Completed and abandoned events that ended longer ago than this, such as 90d
    #[arg(long, value_name = "DURATION", value_parser = age)]
    pub older_than: Option<Seconds>,
    /// Also failed, stopped and rejected events, which can then never be restarted
    #[arg(long)]
    pub failed: bool,
    /// Count the events, and delete nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn parameter(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    params::check_name(name.trim()).map_err(|error| error.to_string())?;
    // `a=1,b=2` could be one parameter or two, and a wrong guess would run the wrong batch.
    let is_name =
        |word: &str| word.trim().chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let second = |piece: &str| piece.split_once('=').is_some_and(|(name, _)| is_name(name));
    if let Some(quoted) = value.strip_prefix('"').and_then(|it| it.strip_suffix('"'))
        && quoted.contains(',')
    {
        return Ok((name.trim().to_owned(), quoted.replace("\"\"", "\"")));
    } else if value.split([',', '，']).skip(1).any(second) {
        return Err("give each parameter a -p of its own, and each output a -o. If this is one \
                    value, put it in double quotes: -p 'NAME=\"a,b=c\"'"
            .to_owned());
    }
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn instant(text: &str) -> Result<DateTime<Utc>, &'static str> {
    text.parse().map_err(|_| "write it with its zone, like 2030-01-31T22:00:00+01:00 or …00Z")
}

fn date(text: &str) -> Result<NaiveDate, &'static str> {
    parse_date(text).map_err(|_| "write a date like 2030-01-31")
}

fn bound(text: &str) -> Result<Bound, &'static str> {
    match date(text).ok().filter(|_| !text.contains(':')) {
        Some(day) => Ok(Bound::Day(day)),
        None => instant(text).map(|time| Bound::Instant(Timestamp(time.timestamp_micros())))
            .map_err(|_| "write a date like 2030-01-31, or a time with its zone like 2030-01-31T22:00:00Z"),
    }
}

/// A bare 90 would mean seconds, and purge nearly everything.
fn age(text: &str) -> Result<Seconds, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number != 0.0 => Err(format!("give it a unit, as in {number}d")),
        _ => text.parse(),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_that_parses() {
        for command in Arguments::command().get_subcommands() {
            let help = command.get_after_help().expect("an example").to_string();
            let example = help.strip_prefix("Example:\n").and_then(|it| it.lines().next()).unwrap();
            let words = shlex::split(example.split(" > ").next().unwrap()).unwrap();
            assert_eq!(words[..2], ["rowcall", command.get_name()]);
            Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }

    #[test]
    fn help_explains_every_argument_in_the_words_of_the_docs() {
        let root = Arguments::command();
        for command in root.get_subcommands().chain([&root]) {
            let help = |it: &clap::Arg| it.get_help().expect("an argument's help").to_string();
            let mut texts: Vec<_> = command.get_arguments().map(help).collect();
            texts.push(command.get_about().expect("a command's help").to_string());
            for mut text in texts.into_iter().map(|text| text.to_lowercase()) {
                for term in ["finally node", "job xml", "xml job"] {
                    text = text.replace(term, "");
                }
                for stray in ["node", "relation", "job", "worker", "workflow", "directory"] {
                    assert!(!text.contains(stray), "{}: {text}", command.get_name());
                }
            }
        }
    }
}
