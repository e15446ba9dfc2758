//! What an `http` task puts on the wire, and how it treats what servers commonly answer.
