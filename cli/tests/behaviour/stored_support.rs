//! Making and opening the fixtures of stored data.
