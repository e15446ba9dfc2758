//! What a server says besides its results, and the settings of MySQL that matter.
