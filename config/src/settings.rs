//! The settings. `ROWCALL_*` variables override `rowcall.toml`, and flags override both.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::Config;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rowcall_common::text::quoted;
use rowcall_common::{Params, SecretText};
use serde::de::{self, MapAccess, Visitor, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{
    BrokerSettings, ConsoleSettings, Document, FileError, LocationSettings, MailSettings, Seconds,
    SecretFiles, Transport, Variables,
};

/// The commented settings file that a new project starts with.
pub const DEFAULT_FILE: &str = include_str!("default.toml");

/// The options of a database's URL that name a file.
const FILE_OPTIONS: &[&str] =
    &["socket", "ssl-ca", "ssl-cert", "ssl-key", "sslcert", "sslkey", "sslrootcert"];

const SETTINGS_FILE: &str = "rowcall.toml";
const TASK_FILE: &str = "taskdefine.toml";
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// All settings. Each field that is serialized can also be set by a `ROWCALL_*` variable. There is
/// no `Debug`, since URLs hold passwords.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The URL as it was when the settings were read.
    pub database: String,
    /// The URL from the file, unless a variable or a flag overrides it.
    #[serde(skip)]
    database_in_file: Option<SecretText>,
    pub lease: Seconds,
    pub controller: ControllerSettings,
    pub taskserver: TaskServerSettings,
    pub console: ConsoleSettings,
    pub log: LogSettings,
    pub alerts: AlertSettings,
    pub broker: BrokerSettings,
    pub mail: MailSettings,
    /// The users' databases by name. One named `default` is always among them.
    #[serde(skip_serializing)]
    pub sources: BTreeMap<String, Source>,
    #[serde(skip_serializing)]
    pub secrets: SecretFiles,
    #[serde(skip_serializing)]
    pub locations: BTreeMap<String, LocationSettings>,
    /// The variables that the file takes secrets from. Commands do not inherit them.
    #[serde(skip)]
    pub secret_variables: BTreeSet<String>,
    /// Whether neither `database` nor the source `default` is set, so both are `rowcall.db`.
    #[serde(skip)]
    pub database_is_assumed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ControllerSettings {
    pub capacity: NonZeroU32,
    pub retention: Option<Seconds>,
    /// The address at which the process serves its health and metrics.
    pub listen: Option<String>,
    /// Job XML's system properties, written like parameters: `a=1,b=2`.
    #[serde(deserialize_with = "params_from_text", serialize_with = "params_as_text")]
    pub system_properties: Params,
}

fn params_from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Params, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

fn params_as_text<S: serde::Serializer>(params: &Params, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(params)
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskServerSettings {
    pub name: Option<String>,
    pub capacity: NonZeroU32,
    /// The default is `taskdefine.toml` beside the settings, if it exists.
    pub task_files: Vec<PathBuf>,
    /// It claims the tasks of steps in these pools, besides those of steps that name no pool.
    #[serde(deserialize_with = "pool_names")]
    pub pools: Vec<String>,
    pub grace: Seconds,
    pub transport: Transport,
    /// The address at which the process serves its health and metrics.
    pub listen: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub tasks: bool,
    pub format: LogFormat,
    /// The location that keeps the whole logs of tasks that print much.
    pub location: Option<String>,
    /// Where those logs are written, and where they stay without a location.
    pub folder: PathBuf,
    /// The size of that folder in MiB, above which its oldest logs are deleted.
    pub folder_mb: NonZeroU32,
}

/// How a process writes its own log.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertSettings {
    /// The map that each alert runs.
    pub map: Option<String>,
}

impl AlertSettings {
    /// The id of that map, unless it is blank.
    pub fn map_id(&self) -> Option<&str> {
        self.map.as_deref().map(str::trim).filter(|id| !id.is_empty())
    }
}

/// One of the user's own databases.
#[derive(Clone)]
pub struct Source {
    /// The URL, or why it cannot be expanded. That fails only a process that uses the source.
    pub url: SecretText,
    pub max_connections: Option<NonZeroU32>,
    /// The zone of its sessions, in place of the database's own.
    pub timezone: Option<String>,
}

const NO_URL: &str = "it has no url";

impl Default for Source {
    fn default() -> Self {
        Self { url: Err(NO_URL.to_owned()).into(), max_connections: None, timezone: None }
    }
}

impl Source {
    fn lacks_url(&self) -> bool {
        self.url.read().is_err_and(|cause| cause == NO_URL)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            database: "sqlite://rowcall.db".to_owned(),
            database_in_file: None,
            lease: Seconds(Duration::from_secs(10)),
            controller: ControllerSettings::default(),
            taskserver: TaskServerSettings::default(),
            console: ConsoleSettings::default(),
            log: LogSettings::default(),
            alerts: AlertSettings::default(),
            broker: BrokerSettings::default(),
            mail: MailSettings::default(),
            sources: BTreeMap::new(),
            secrets: SecretFiles::default(),
            locations: BTreeMap::new(),
            secret_variables: BTreeSet::new(),
            database_is_assumed: false,
        }
    }
}

impl Default for ControllerSettings {
    fn default() -> Self {
        Self {
            capacity: const { NonZeroU32::new(10_000).expect("not zero") },
            retention: None,
            system_properties: Params::new(),
            listen: None,
        }
    }
}

impl Default for TaskServerSettings {
    fn default() -> Self {
        Self {
            name: None,
            capacity: const { NonZeroU32::new(8).expect("not zero") },
            task_files: Vec::new(),
            pools: Vec::new(),
            grace: Seconds(Duration::from_secs(5)),
            transport: Transport::Broker,
            listen: None,
        }
    }
}

fn pool_names<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let pools = Vec::<String>::deserialize(from)?;
    let checked = pools.iter().try_for_each(|it| rowcall_common::pool::check_name(it));
    checked.map(|()| pools).map_err(serde::de::Error::custom)
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            tasks: true,
            format: LogFormat::Text,
            location: None,
            folder: "rowcall-logs".into(),
            folder_mb: const { NonZeroU32::new(1024).expect("not zero") },
        }
    }
}

impl Settings {
    /// Reads `file`, or `rowcall.toml` if there is one; then the variables; then `--database`.
    pub fn load(
        file: Option<&Path>,
        variables: Variables,
        database: Option<&str>,
    ) -> Result<Self, FileError> {
        let document = match file {
            Some(file) => Document::read(file)?,
            None if Path::new(SETTINGS_FILE).exists() => Document::read(Path::new(SETTINGS_FILE))?,
            None => Document { file: SETTINGS_FILE.into(), text: String::new() },
        };
        let folder = document.folder();
        let fault_at = |key: &str, cause: String| {
            let line = document.text.lines().position(|line| line.trim_start().starts_with(key));
            FileError { file: document.file.clone(), line: line.map(|line| line + 1), cause }
        };
        let mut in_file: Self = document.parse()?;
        let mut secrets = std::mem::take(&mut in_file.secrets);
        secrets.resolve(&folder);
        let mut variables = variables.with_secrets(&secrets);
        let mut resolve = |url: SecretText| {
            let (url, folder) = (variables.defer_url(&url), folder.clone());
            SecretText::new(move || Ok(resolve_paths(url.read()?, &folder)))
        };
        let database_in_file = resolve(SecretText::fixed(&in_file.database));
        let broker = in_file.broker.url.take().map(|url| resolve(SecretText::fixed(url)));
        let names_database = document.parse::<toml::Table>()?.contains_key("database");
        let mut sources = std::mem::take(&mut in_file.sources);
        for source in sources.values_mut() {
            source.url = resolve(source.url.clone());
        }
        let mut locations = std::mem::take(&mut in_file.locations);
        locations.values_mut().for_each(|it| it.resolve(&folder, &mut variables));
        let task_files = &mut in_file.taskserver.task_files;
        if task_files.is_empty() && folder.join(TASK_FILE).exists() {
            task_files.push(TASK_FILE.into());
        }
        task_files.iter_mut().for_each(|file| *file = folder.join(&*file));
        in_file.log.folder = folder.join(&in_file.log.folder);
        in_file.mail.ca_file = in_file.mail.ca_file.map(|file| folder.join(file));

        in_file.database.clear();
        let mut settings = in_file.with_variables(&variables)?;
        settings.broker.url_in_file = broker;
        override_sources(&mut sources, &variables);
        settings.locations = locations;
        settings.database_is_assumed = !names_database
            && database.is_none()
            && settings.database.is_empty()
            && sources.get("default").is_none_or(Source::lacks_url);
        if let Some(database) = database {
            settings.database = database.to_owned();
        } else if settings.database.is_empty() {
            settings.database =
                database_in_file.read().map_err(|cause| fault_at("database", cause))?;
            settings.database_in_file = Some(database_in_file);
        }
        if settings.lease.0 < SHORTEST_LEASE {
            return Err(fault_at("lease", "lease must be at least 1s".to_owned()));
        }
        if let Some(name) = &settings.log.location
            && !settings.locations.contains_key(name)
        {
            let cause =
                format!("log.location: the settings have no {} under [locations]", quoted(name));
            return Err(fault_at("location", cause));
        }
        let own = sources.entry("default".to_owned()).or_default();
        if own.lacks_url() {
            own.url = settings.database_url();
        }
        settings.console.expand_tokens(&mut variables);
        settings.mail.expand(&mut variables);
        Ok(Self { sources, secrets, secret_variables: variables.used().clone(), ..settings })
    }

    /// The URL of `database`, which follows the secrets in it.
    pub fn database_url(&self) -> SecretText {
        self.database_in_file.clone().unwrap_or_else(|| SecretText::fixed(&self.database))
    }

    fn with_variables(mut self, variables: &Variables) -> Result<Self, FileError> {
        let defaults = defaults_by_key();
        for (name, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
            let Some((key, default)) = defaults.iter().find(|(key, _)| is_variable_for(name, key))
            else {
                continue;
            };
            let list = || value.split(',').collect::<Vec<_>>().into();
            let value: config::Value = if default.is_array() { list() } else { value.into() };
            let layered = Config::try_from(&self).and_then(|lower| {
                let layers = Config::builder().add_source(lower).set_override(key, value)?;
                layers.build()?.try_deserialize()
            });
            self = layered.map_err(|error| FileError {
                file: name.into(),
                line: None,
                cause: error.to_string().replace('`', "'"),
            })?;
        }
        Ok(self)
    }
}

/// Each setting's key, such as `log.format`, with its default. JSON, unlike TOML, keeps unset ones.
fn defaults_by_key() -> Vec<(String, Value)> {
    let Ok(Value::Object(top)) = serde_json::to_value(Settings::default()) else {
        return Vec::new();
    };
    let flatten = |(name, value)| match value {
        Value::Object(table) => {
            table.into_iter().map(|(key, it)| (format!("{name}.{key}"), it)).collect()
        }
        value => vec![(name, value)],
    };
    top.into_iter().flat_map(flatten).collect()
}

/// Whether the variable is `ROWCALL_` followed by the key, with `_` or `__` for each dot.
fn is_variable_for(variable: &str, key: &str) -> bool {
    let wanted = key.replace(['.', '-'], "_");
    variable
        .strip_prefix("ROWCALL_")
        .is_some_and(|it| it.replace("__", "_").eq_ignore_ascii_case(&wanted))
}

/// `ROWCALL_SOURCES_ERP` is the URL of the source `erp`.
fn override_sources(sources: &mut BTreeMap<String, Source>, variables: &Variables) {
    for (variable, url) in variables.iter().filter(|(_, url)| !url.is_empty()) {
        let Some(rest) = variable.strip_prefix("ROWCALL_SOURCES_") else { continue };
        let known =
            sources.keys().find(|name| is_variable_for(variable, &format!("sources.{name}")));
        let name = known.cloned().unwrap_or_else(|| rest.trim_start_matches('_').to_lowercase());
        sources.entry(name).or_default().url = SecretText::fixed(url);
    }
}

/// Makes the relative paths in a URL start at the folder.
fn resolve_paths(url: String, folder: &Path) -> String {
    match url.strip_prefix("sqlite:").map(|path| path.strip_prefix("//").unwrap_or(path)) {
        Some("" | ":memory:") => url,
        Some(path) => format!("sqlite://{}", folder.join(path).display()),
        None => resolve_files(&url, folder),
    }
}

/// Makes the relative paths among a URL's options start at the folder. The URL is not parsed,
/// because no parser accepts PostgreSQL's list of hosts.
fn resolve_files(url: &str, folder: &Path) -> String {
    let Some((address, query)) = url.split_once('?') else { return url.to_owned() };
    let folder = percent_encode(folder.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let is_relative = |path| percent_decode_str(path).next().is_some_and(|first| first != b'/');
    let options = query.split('&').map(|option| match option.split_once('=') {
        Some(("sslrootcert", "system")) => option.to_owned(),
        Some((key, path)) if FILE_OPTIONS.contains(&key) && is_relative(path) => {
            format!("{key}={folder}/{path}")
        }
        _ => option.to_owned(),
    });
    format!("{address}?{}", options.collect::<Vec<_>>().join("&"))
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct UrlOrTable;

        impl<'de> Visitor<'de> for UrlOrTable {
            type Value = Source;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a URL, or a table with url, max_connections and timezone")
            }

            fn visit_str<E: de::Error>(self, url: &str) -> Result<Source, E> {
                Ok(Source { url: SecretText::fixed(url), ..Source::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Source, A::Error> {
                #[derive(Deserialize)]
                #[serde(deny_unknown_fields)]
                struct Table {
                    url: Option<String>,
                    max_connections: Option<NonZeroU32>,
                    timezone: Option<String>,
                }
                let Table { url, max_connections, timezone } =
                    Table::deserialize(MapAccessDeserializer::new(map))?;
                Ok(Source {
                    url: url.ok_or_else(|| NO_URL.to_owned()).into(),
                    max_connections,
                    timezone,
                })
            }
        }

        deserializer.deserialize_any(UrlOrTable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rowcall.toml");
        std::fs::write(&file, text).unwrap();
        Settings::load(Some(&file), variables.iter().copied().collect(), None)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn variables_win_over_the_file_and_strangers_are_ignored() {
        let variables = [
            ("ROWCALL_TASKSERVER_CAPACITY", "3"),
            ("ROWCALL_LOG__TASKS", "false"),
            ("ROWCALL_NODE", "x"),
        ];
        let settings = load("lease = 2.5\n[taskserver]\ncapacity = 9", &variables).unwrap();
        assert_eq!(settings.taskserver.capacity.get(), 3);
        assert_eq!(settings.lease.0, Duration::from_millis(2500));
        assert!(!settings.log.tasks);
        assert!(settings.database.starts_with("sqlite:///"), "relative to the file");
    }

    #[test]
    fn variables_also_set_lists_and_settings_without_a_default() {
        let variables = [("ROWCALL_CONSOLE_HOSTS", "a,b"), ("ROWCALL_ALERTS_MAP", "page")];
        let settings = load("", &variables).unwrap();
        assert_eq!(settings.console.hosts, ["a", "b"]);
        assert_eq!(settings.alerts.map_id(), Some("page"));
    }

    #[test]
    fn a_password_from_a_variable_needs_no_escaping() {
        let settings =
            load("[sources]\nerp = 'mysql://r:${PW}@erp/erp'", &[("PW", "a/b#c")]).unwrap();
        assert_eq!(
            settings.sources["erp"].url.read().as_deref(),
            Ok("mysql://r:a%2Fb%23c@erp/erp")
        );
        assert!(settings.secret_variables.contains("PW"));
    }

    #[test]
    fn faults_name_the_line_and_never_a_password() {
        for (text, message) in [
            ("\n[taskserver]\ncapacty = 1", ":3: unknown key 'capacty'; did you mean 'capacity'?"),
            ("lease\u{a0}= '5s'", "holds U+00A0"),
            ("lease = 'soon'", ":1: 'soon' is no duration"),
            ("sources = 'mysql://r:hunter2@erp/erp'", ":1: expected a map"),
            ("database = 'mysql://r:hunter2@erp/erp", ":1: "),
            ("[secrets]\npw = 'hunter2'", ":2: expected a table such as { file"),
            (
                "database = '${secrets.pw}'\nsecrets.pv.file = 'pw'",
                ":1: the settings have no 'pw' under [secrets]",
            ),
            (
                "database = '${secrets.pw}'\nsecrets.pw.file = 'pw'",
                ":1: the secret 'pw' cannot be read from /",
            ),
            ("\ndatabase = '${NOPE}'", ":2: the environment variable NOPE is not set"),
        ] {
            let error = load(text, &[]).err().unwrap();
            assert!(error.contains(message) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_default_file_shows_the_defaults() {
        let uncommented: String = DEFAULT_FILE
            .lines()
            .map(|line| line.strip_prefix("# ").filter(|it| it.contains(" = ")).unwrap_or(line))
            .flat_map(|line| [line, "\n"])
            .collect();
        let mut shown: Settings = toml::from_str(&uncommented).unwrap();
        shown.controller.retention = None;
        shown.controller.system_properties = Params::new();
        (shown.alerts.map, shown.log.location) = (None, None);
        shown.mail = MailSettings::default();
        (shown.broker.url, shown.broker.outcomes) = (None, None);
        shown.console = ConsoleSettings::default();
        shown.taskserver.task_files.clear();
        assert_eq!(toml::to_string(&shown), toml::to_string(&Settings::default()));
    }
}
