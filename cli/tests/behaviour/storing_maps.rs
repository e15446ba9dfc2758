//! What `rowcall run` may store, and applies that meet each other.
