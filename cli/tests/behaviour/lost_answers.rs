//! Requests that are repeated, or whose answer is lost.
