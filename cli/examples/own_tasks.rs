//! A program with tasks of its own, and the whole command line.
//!
//! ```sh
//! cargo run --example own_tasks -- run cli/examples/own_tasks.toml -p rate=3
//! ```

use rowcall::anyhow::ensure;
use rowcall::{Context, Registry, Result};
use serde::{Deserialize, Serialize};

/// Balances in cents.
const ACCOUNTS: [(&str, u64); 3] = [("north", 120_000), ("north", 45_000), ("south", 80_000)];

#[derive(Deserialize)]
struct Branch {
    branch: String,
    rate: u64,
}

#[derive(Serialize)]
struct Accrued {
    interest: u64,
}

#[derive(Deserialize)]
struct AllBranches {
    interest: Vec<u64>,
}

#[derive(Serialize)]
struct Total {
    total: u64,
}

fn accrue(Branch { branch, rate }: Branch, context: Context) -> Result<Accrued> {
    ensure!(rate <= 20, "a rate of {rate}% cannot be right");
    let own = ACCOUNTS.iter().filter(|(owner, _)| *owner == branch);
    let balance: u64 = own.map(|(_, cents)| cents).sum();
    context.log(format!("{branch} holds {balance} cents"));
    Ok(Accrued { interest: balance * rate / 100 })
}

fn main() -> std::process::ExitCode {
    let mut registry = Registry::default();
    registry.splitter("BRANCHES", "branch", |(), _| async { Ok(["north", "south"]) });
    registry.blocking("ACCRUE", accrue).idempotent();
    registry.task("TOTAL", |AllBranches { interest }, _| async move {
        Ok(Total { total: interest.iter().sum() })
    });
    rowcall::main(registry)
}
