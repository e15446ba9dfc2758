//! The statuses that the run logs show.

/// Declares an enum that is written as fixed words, in tables and in JSON alike.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The word that tables hold.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }

            /// Reads the word, in either letter case.
            pub fn parse(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.as_str().eq_ignore_ascii_case(word.trim()))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(crate) use words;

words! {
    /// The status of an event, once the controller has taken it.
    EventStatus {
        /// Under way.
        Running = "RUNNING",
        /// Starts nothing new until it is resumed.
        Suspended = "SUSPENDED",
        /// Ended successfully.
        Completed = "COMPLETED",
        /// Ended by a failure or a timeout.
        Failed = "FAILED",
        /// Ended by an operator.
        Stopped = "STOPPED",
        /// Closed by an operator, and cannot be restarted.
        Abandoned = "ABANDONED",
        /// Never started, because the event or its map is faulty.
        Rejected = "REJECTED",
    }
}

impl EventStatus {
    /// Whether nothing more happens unless an operator asks.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended)
    }
}

words! {
    /// The status of a node of an event, once it has started.
    NodeStatus {
        Running = "RUNNING",
        Held = "HELD",
        Completed = "COMPLETED",
        Failed = "FAILED",
        Ignored = "IGNORED",
        Skipped = "SKIPPED",
        Stopped = "STOPPED",
    }
}

impl NodeStatus {
    /// Whether the node's children may start.
    pub fn ended_well(self) -> bool {
        matches!(self, Self::Completed | Self::Ignored | Self::Skipped)
    }
}

words! {
    /// How an attempt ended.
    AttemptStatus {
        Completed = "COMPLETED",
        Failed = "FAILED",
        TimedOut = "TIMEDOUT",
        Lost = "LOST",
        Stopped = "STOPPED",
    }
}
