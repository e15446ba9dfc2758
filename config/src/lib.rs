//! Rowcall's settings and map files. Nothing here knows the database.

mod broker;
mod console;
mod document;
mod duration;
mod locations;
mod mail;
pub mod map_file;
mod secrets;
mod settings;
mod undos;
mod variables;

pub use broker::{BrokerSettings, Transport};
pub use console::ConsoleSettings;
pub use document::{Document, FileError};
pub use duration::Seconds;
pub use locations::LocationSettings;
pub use mail::{MailServer, MailSettings, MailTls};
pub use secrets::SecretFiles;
pub use settings::{
    AlertSettings, ControllerSettings, DEFAULT_FILE, LogFormat, LogSettings, Settings, Source,
    TaskServerSettings,
};
pub use undos::UndoKeys;
pub use variables::Variables;
