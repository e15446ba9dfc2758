//! System properties and partition counts of jobs.
