//! `runif` on splits and lists.
