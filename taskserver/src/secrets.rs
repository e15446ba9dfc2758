//! Which of the server's variables are secrets, and so are kept from commands and out of logs.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use percent_encoding::percent_decode_str;
use rowcall_config::{SecretFiles, Settings, Variables};

use crate::mask::{Mask, basic_login, url_passwords};

/// Masking a shorter value would hide nothing worth hiding, and would ruin every log.
const SHORTEST_SECRET: usize = 4;

/// The minimum is higher for a variable that no file names, as it is less certain to be a secret.
const SHORTEST_UNNAMED_SECRET: usize = 8;

pub(crate) struct Secrets {
    /// The server's variables that a program gets only by naming them in its `env`.
    pub withheld: Vec<OsString>,
    pub mask: Arc<ServerMask>,
}

type Values = Arc<VecDeque<String>>;

/// Hides all of a server's secrets. It reads the files of `[secrets]` each time that it is used, so
/// it knows a new value also if a command has read the file by itself.
pub(crate) struct ServerMask {
    fixed: BTreeSet<String>,
    files: SecretFiles,
    /// The values from the files, and the mask that was made with them.
    latest: Mutex<Option<(Values, Arc<Mask>)>>,
}

impl ServerMask {
    pub fn current(&self) -> Arc<Mask> {
        let values = self.files.values();
        let mut latest = crate::lock(&self.latest);
        latest.take_if(|(known, _)| !Arc::ptr_eq(known, &values));
        let (_, mask) = latest.get_or_insert_with(|| {
            let in_urls = values.iter().flat_map(|it| passwords(it).chain(basic_login(it)));
            let in_urls: Vec<_> = in_urls.filter(|it| it.len() >= SHORTEST_SECRET).collect();
            let all = self.fixed.iter().chain(&*values).chain(&in_urls);
            (values.clone(), Arc::new(Mask::new(all.map(String::as_str))))
        });
        mask.clone()
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.current().apply(text)
    }
}

/// Whether a variable's name says that it holds a secret, and not just where or whose one is.
pub(crate) fn is_secret_name(name: &str) -> bool {
    const PARTS: &[&str] = &["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET", "CREDENTIAL"];
    const ENDINGS: &[&str] = &["TOKEN", "PASS", "PWD", "PSWD", "APIKEY", "ACCESSKEY", "PRIVATEKEY"];
    const WORDS: &[&str] = &["KEY", "PW", "PIN", "AUTH", "COOKIE"];
    const HARMLESS: &[&str] = &["OLDPWD", "ASKPASS", "BYPASS", "COMPASS"];
    const LOCATIONS: &[&str] = &["FILE", "PATH", "DIR", "HOME", "SOCK", "HOST", "USER", "NAME"];
    let name = name.to_ascii_uppercase();
    let words = || name.split(|c: char| !c.is_ascii_alphabetic()).filter(|it| !it.is_empty());
    let is_singular = |word: &str| {
        WORDS.contains(&word)
            || PARTS.iter().any(|part| word.contains(part))
            || ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    let is_secret_word = |word: &str| {
        !HARMLESS.contains(&word)
            && (is_singular(word) || word.strip_suffix('S').is_some_and(is_singular))
    };
    let is_location =
        name == "PWD" || words().next_back().is_some_and(|it| LOCATIONS.contains(&it));
    !is_location && words().any(is_secret_word)
}

/// The passwords of the URLs in a text, both as they are written and decoded.
fn passwords(text: &str) -> impl Iterator<Item = String> {
    url_passwords(text).flat_map(|at| {
        let written = &text[at];
        [written.to_owned(), percent_decode_str(written).decode_utf8_lossy().into_owned()]
    })
}

/// The passwords and tokens of Rowcall's own connections.
fn own_passwords(settings: &Settings, variables: &Variables) -> BTreeSet<String> {
    let sources = settings.sources.values().map(|source| source.url.clone());
    let urls = sources.chain(settings.broker.url()).chain([settings.database_url()]);
    let urls = urls.chain(settings.locations.values().map(|it| it.url.clone()));
    let in_urls = urls.flat_map(|url| url.read()).flat_map(|url| Vec::from_iter(passwords(&url)));
    let tokens = settings.console.tokens().unwrap_or_default().into_iter().flatten();
    let libpq = variables.iter().filter(|it| it.0 == "PGPASSWORD").map(|it| it.1.to_owned());
    let locations = settings.locations.values().flat_map(|it| it.passwords());
    in_urls.chain(locations).chain(settings.mail.password()).chain(tokens).chain(libpq).collect()
}

impl Secrets {
    /// `variables` records which variables the task definitions use. `declared` are the values
    /// that the definitions pass to a program under the name of a secret.
    pub fn new(settings: &Settings, variables: &Variables, declared: &BTreeSet<String>) -> Self {
        let own = own_passwords(settings, variables);
        let mut masked: BTreeSet<_> = own.union(declared).cloned().collect();
        let mut withheld = Vec::new();
        for (name, value) in variables.iter() {
            let in_settings = settings.secret_variables.contains(name);
            let in_tasks = variables.used().contains(name);
            let mut secrets: Vec<_> = passwords(value).collect();
            if is_secret_name(name) || (in_tasks && declared.contains(value)) {
                secrets.push(value.to_owned());
            }
            let is_withheld = in_settings
                || (in_tasks && !secrets.is_empty())
                || secrets.iter().any(|secret| own.contains(secret));
            if is_withheld {
                withheld.push(name.into());
            }
            secrets.retain(|secret| is_withheld || secret.len() >= SHORTEST_UNNAMED_SECRET);
            masked.extend(secrets);
            // The URL may be a proxy's, or one that a command fetches.
            masked.extend(basic_login(value).filter(|it| it.len() >= SHORTEST_UNNAMED_SECRET));
        }
        // The environment is read again, since `variables` lacks values that are not UTF-8.
        let is_own = |name: &OsString| {
            name.as_encoded_bytes().starts_with(b"ROWCALL_") || name == "PGPASSWORD"
        };
        withheld.extend(std::env::vars_os().map(|(name, _)| name).filter(is_own));
        masked.retain(|it| it.len() >= SHORTEST_SECRET && it != "true" && it != "false");
        let (files, latest) = (settings.secrets.clone(), Mutex::default());
        Self { withheld, mask: Arc::new(ServerMask { fixed: masked, files, latest }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_marks_a_secret_by_its_words() {
        for name in "API_TOKEN PGPASSWORD db_pass MYSQL_PWD SECRET_ID apiKey KEY2 ERP_PW".split(' ')
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in "SSHPASS DBPASS DBPWD API_KEYS APIKEYS TOKENS".split(' ') {
            assert!(is_secret_name(name), "{name}");
        }
        for name in "GIT_ASKPASS CACHE_BYPASS PGPASSFILE CLASSPATH".split(' ') {
            assert!(!is_secret_name(name), "{name}");
        }
        for name in "PWD OLDPWD HOME KEYBOARD SSH_AUTH_SOCK TOKEN_FILE PASSES AUTHOR".split(' ') {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
