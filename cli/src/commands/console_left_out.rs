//! What stands in for `console.rs` in a build without the feature `console`.

use std::sync::Arc;

use anyhow::{Result, bail};
use rowcall_client::Client;
use rowcall_store::Transport;

use crate::arguments::Listening;

const LEFT_OUT: &str =
    "this program was built without the feature \"console\" of the crate rowcall";

pub async fn console(_: &Client, _: &Listening) -> Result<()> {
    bail!("{LEFT_OUT}; turn that on, or run `rowcall console` on the same database")
}

pub fn start_console(_: &Client, _: &Listening) -> Result<()> {
    bail!("{LEFT_OUT}; turn that on, or add --no-console")
}

pub fn start_metrics(_: &Client, address: &str, _: Option<Arc<dyn Transport>>) -> Result<()> {
    bail!(
        "cannot listen on {address}: {LEFT_OUT}; turn that on, or leave out --listen and the setting `listen`"
    )
}
