//! Rowcall's task server: claims tasks, runs them and reports back.
