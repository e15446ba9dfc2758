//! What users are promised, checked from outside on real processes and databases.
//!
//! docs/testing.md says how to run these tests and how to write one.

mod command_line;
mod docs;
mod kind_command;
mod kind_rust;
mod kind_sql;
mod library;
mod map_files;
