//! Rows of Rowcall's own tables that are deleted, damaged or restored.
