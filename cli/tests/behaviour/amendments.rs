//! An amendment reaches only what its command runs again.
