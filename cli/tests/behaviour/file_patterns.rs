//! Patterns of file names, in waits and in readers.
