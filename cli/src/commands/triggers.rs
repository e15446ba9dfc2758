use anyhow::Result;
use clap::Args;
use rowcall_client::json::Trigger;
use rowcall_client::{Client, switch_trigger};

use crate::arguments::Format;
use crate::terminal::{self, columns, count, inline, note, print_json, print_line};

#[derive(Args)]
pub struct TriggersArgs {
    /// Only the trigger of this id, in detail
    trigger: Option<String>,
    /// Let that trigger start events again, also for the files that have come meanwhile
    #[arg(long, requires = "trigger", conflicts_with = "disable")]
    enable: bool,
    /// Let that trigger start no more events
    #[arg(long, requires = "trigger")]
    disable: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn triggers(client: &Client, options: &TriggersArgs) -> Result<()> {
    let (mut store, only) = (client.open().await?, options.trigger.as_deref());
    if let Some(id) = only.filter(|_| options.enable || options.disable) {
        switch_trigger(&mut store, id, options.enable).await?;
    }
    match &rowcall_client::triggers(&mut store, only).await?[..] {
        [view] if options.format.json && only.is_some() => print_json(view),
        views if options.format.json => print_json(&views),
        [view] if only.is_some() => print_line(detail(view)),
        [] => {
            note(
                "There are no triggers. Write one as [triggers.NAME] in a map file, and apply it.",
            );
            Ok(())
        }
        views => print_line(list(views)),
    }
}

fn looked(view: &Trigger) -> Option<String> {
    let time = view.looked.as_ref()?.0.to_utc().format("%Y-%m-%d %H:%M:%S UTC");
    Some(format!("{time} on {}", view.server.as_deref().unwrap_or_default()))
}

fn list(views: &[Trigger]) -> String {
    let mut table = vec![["TRIGGER", "MAP", "STATE", "LAST", "LOOKED", ""].map(String::from)];
    for view in views {
        let remark = view.fault.as_deref().or(view.blocked.as_deref()).or(view.waiting.as_deref());
        table.push([
            inline(&view.triggerid).into(),
            inline(&view.nodemapid).into(),
            terminal::status(view.state),
            view.last.as_ref().map(|it| terminal::status(it.status)).unwrap_or_default(),
            inline(&looked(view).unwrap_or_default()).into(),
            inline(remark.unwrap_or_default()).into(),
        ]);
    }
    columns(&table).join("\n")
}

fn detail(view: &Trigger) -> String {
    let last =
        view.last.as_ref().map(|it| format!("{} {}, for {}", it.eventid, it.status, it.file));
    let facts = [
        ("map", Some(view.nodemapid.to_string())),
        ("watch", Some(view.watch.to_string())),
        ("params", Some(view.params.to_string())),
        ("fault", view.fault.clone()),
        ("blocked", view.blocked.clone()),
        ("looked", looked(view)),
        ("waiting", view.waiting.as_deref().map(str::to_owned)),
        ("queued", (view.queued > 0).then(|| count(view.queued, "file"))),
        ("last", last),
    ];
    let facts = facts.map(|(label, fact)| (label, Vec::from_iter(fact)));
    terminal::fact_sheet(&view.triggerid, view.state, &facts)
}
