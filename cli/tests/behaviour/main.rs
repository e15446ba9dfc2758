//! What users are promised, checked from outside on real processes and databases.
//!
//! docs/testing.md says how to run these tests and how to write one.

mod alerts;
mod annual_report;
mod calendars;
mod capacity;
mod chunk_examples;
mod chunk_restart;
mod chunk_rust;
mod chunk_support;
mod chunk_values;
mod command_line;
mod commands;
mod connections;
mod crashes;
mod docs;
mod end_of_day;
mod events;
mod kind_command;
mod kind_http;
mod kind_rust;
mod kind_sql;
mod kind_wait;
mod ledger;
mod library;
mod map_files;
mod order;
mod outages;
mod parameters;
mod purge;
mod rejected;
mod rerun;
mod restart;
mod run_logs;
mod schedules;
mod second_thoughts;
mod splits;
mod under_load;
