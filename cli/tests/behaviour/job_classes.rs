//! Errors of built-in parts carry the classes that Java would give them.
