//! `rowcall forecast`: when the running events and the coming firings are expected to end.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use rowcall_client::json::Forecast;
use rowcall_client::{Client, inspect};

use crate::arguments::Format;
use crate::terminal::{self, columns, inline, local_time, note, print_json, print_line};

/// Of a longer critical path, the last steps are shown. `--json` has all.
const STEPS: usize = 12;

#[derive(Args)]
pub struct ForecastArgs {
    /// How far to look ahead
    #[arg(long, default_value_t = 24, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=840))]
    hours: u16,
    #[command(flatten)]
    format: Format,
}

pub fn critical_path(forecast: &Forecast) -> Option<String> {
    let steps: Vec<_> = forecast.critical_path.iter().map(|it| it.path.as_str()).collect();
    let (left_out, shown) = steps.split_at(steps.len().saturating_sub(STEPS));
    let more =
        if left_out.is_empty() { String::new() } else { format!("{} more → ", left_out.len()) };
    (!steps.is_empty()).then(|| more + &shown.join(" → "))
}

pub async fn forecast(client: &Client, options: &ForecastArgs) -> Result<()> {
    let period = Duration::from_secs(u64::from(options.hours) * 3600);
    let forecasts = inspect::forecasts(&mut client.open().await?, period).await?;
    if options.format.json {
        return print_json(&forecasts);
    } else if forecasts.is_empty() {
        note(format!(
            "No event is running, and no schedule fires within {}.",
            terminal::count(options.hours, "hour")
        ));
        return Ok(());
    }
    let mut table =
        vec![["EVENT", "MAP", "START", "EXPECTED END", "DEADLINE", ""].map(String::from)];
    for forecast in &forecasts {
        let [start, end, deadline] = [forecast.start, forecast.expected_end, forecast.deadline]
            .map(|it| it.map(local_time).unwrap_or_default());
        let risk = forecast.at_risk.then(|| "AT RISK".to_owned());
        let remarks: Vec<_> =
            risk.into_iter().chain(critical_path(forecast)).chain(forecast.notes.clone()).collect();
        let [eventid, map, remarks] =
            [&*forecast.eventid, &forecast.nodemapid, &remarks.join("; ")]
                .map(|it| inline(it).into_owned());
        table.push([eventid, map, start, end, deadline, remarks]);
    }
    print_line(columns(&table).join("\n"))
}
