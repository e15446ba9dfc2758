//! An application that closes a year, and asks for its report in the same transaction.
//!
//! ```sh
//! cargo run --example submit_in_transaction -- examples/annual-report/rowcall.db
//! ```

use rowcall::anyhow::Context;
use rowcall::sqlx::{self, Connection, SqliteConnection};
use rowcall::{Event, Result};

const YEAR: i32 = 2025;

#[tokio::main]
async fn main() -> Result<()> {
    let file = std::env::args().nth(1).context("give the SQLite file that Rowcall uses")?;
    let mut connection = SqliteConnection::connect(&format!("sqlite://{file}")).await?;
    let table = "CREATE TABLE IF NOT EXISTS closed_years (year INTEGER PRIMARY KEY)";
    sqlx::query(table).execute(&mut connection).await?;

    let mut tx = connection.begin().await?;
    let close = "INSERT INTO closed_years VALUES (?) ON CONFLICT DO NOTHING";
    sqlx::query(close).bind(YEAR).execute(&mut *tx).await?;
    let event = Event::new("annual-report").id(format!("close-{YEAR}")).param("year", YEAR);
    let is_new = event.submit(&mut tx).await?;
    tx.commit().await?;

    println!(
        "{} {}",
        event.eventid(),
        if is_new { "is submitted" } else { "was submitted before" }
    );
    Ok(())
}
