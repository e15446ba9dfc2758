//! Databases that turn read-only, and addresses that lead to several servers.
