//! `migrate` lists the stored maps whose meaning changes.
