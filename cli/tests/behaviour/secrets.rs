//! Secrets reach only the tasks that name them, and never a log, a message or a page.
