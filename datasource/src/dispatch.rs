//! The list of the kinds of database. Calls go through a `match`, so that no future is boxed.

use rowcall_connection::Endpoint;

use crate::backend::Backend;
use crate::error::{Error, Rejection, Result};
use crate::mysql::MySql;
use crate::postgres::Postgres;
use crate::sqlite::Sqlite;
use crate::syntax::Syntax;

/// Each name is a [`Backend`] and a variant of [`Endpoint`]. `$d` is a dollar sign, which the
/// inner macro needs.
macro_rules! backends {
    ($d:tt $($kind:ident),+) => {
        pub(crate) enum AnyBackend {
            $($kind($kind),)+
        }

        pub(crate) async fn connect(endpoint: &Endpoint) -> Result<AnyBackend> {
            match endpoint {
                $(Endpoint::$kind(it) => $kind::connect(it).await.map(AnyBackend::$kind),)+
            }
        }

        pub(crate) fn syntax(endpoint: &Endpoint) -> &'static Syntax {
            match endpoint {
                $(Endpoint::$kind(_) => $kind::SYNTAX,)+
            }
        }

        impl Error {
            /// The database's reason, if it refuses a row's values and not the statement.
            pub fn rejection(&self) -> Option<Rejection> {
                let error = self.database_error()?;
                None$(.or_else(|| $kind::rejection(error)))+
            }
        }

        /// `dispatch!(connection, |it| it.method())` awaits the call on the connection's backend.
        macro_rules! dispatch {
            ($d connection:expr, |$d it:ident| $d call:expr) => {
                match &mut $d connection.backend {
                    $($crate::dispatch::AnyBackend::$kind($d it) => $d call.await,)+
                }
            };
        }
        pub(crate) use dispatch;
    };
}

backends!($ Postgres, MySql, Sqlite);
