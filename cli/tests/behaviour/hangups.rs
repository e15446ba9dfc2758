//! What a process does when its terminal hangs up.
