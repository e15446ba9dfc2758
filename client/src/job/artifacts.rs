//! The artifacts that a job needs, and task definitions for them.

use std::fmt::Write;

use rowcall_common::job;
use rowcall_common::text::quoted;
use rowcall_controller::plan::job::{ArtifactKind, ArtifactUse, Job, is_substituted, needs};

use crate::text::inline;

/// Describes the job's artifacts that are not among `names`, as far as its document tells.
pub(crate) fn undefined_artifacts(job: &Job, names: &[&str]) -> Vec<String> {
    let is_known = |name: &str| is_substituted(name) || names.contains(&name);
    let mut needs = needs([job]);
    needs.retain(|need| !is_known(&need.name) && !need.fallback.as_deref().is_some_and(is_known));
    needs.iter().map(|it| format!("the {} {}", artifact_kind(it), quoted(&it.name))).collect()
}

pub fn artifact_kind(need: &ArtifactUse) -> String {
    format!("{:?}", need.kind).to_lowercase()
}

/// Writes task definitions that pass `check`, and fail when they run until someone fills them in.
pub fn skeleton(needs: &[ArtifactUse]) -> String {
    let (mut text, mut headers) = (String::new(), Vec::new());
    for need in needs {
        let about = format!("The {} {}", artifact_kind(need), quoted(&need.name));
        let header = definition(need).map(|(section, keys)| {
            (format!("[{section}.{}]", serde_json::Value::from(need.name.as_str())), keys)
        });
        let mut comments = vec![match &header {
            _ if is_substituted(&need.name) => format!("{about} is named when the job runs."),
            None => format!("{about} must be registered by a Rust program."),
            Some((header, _)) if headers.contains(header) => format!("{about} is the task above."),
            Some(_) => format!("{about}."),
        }];
        let parameters = job::as_parameters(&need.properties);
        let plain = parameters
            .iter()
            .filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        let names: Vec<_> = plain.map(|(name, _)| name.as_str()).collect();
        comments
            .extend((!names.is_empty()).then(|| format!("Its parameters: {}.", names.join(", "))));
        comments.iter().for_each(|line| _ = writeln!(text, "# {}", inline(line)));
        if let Some((header, keys)) =
            header.filter(|it| !is_substituted(&need.name) && !headers.contains(&it.0))
        {
            let _ = writeln!(text, "{header}\n{keys}");
            headers.push(header);
        }
        text.push('\n');
    }
    text.trim_end().to_owned() + "\n"
}

/// Returns the section and the keys of a definition, or `None` if only Rust can supply the artifact.
fn definition(need: &ArtifactUse) -> Option<(&'static str, String)> {
    let is_database = [Some(&need.name), need.fallback.as_ref()]
        .iter()
        .flatten()
        .any(|it| it.to_lowercase().contains("jdbc"));
    let path =
        if need.properties.get("FILENAME").is_some() { "{FILENAME}" } else { "FILL-IN/file.csv" };
    Some(match need.kind {
        ArtifactKind::Reader if is_database => {
            ("readers", "kind = \"sql\"\nsql = \"select * from FILL_IN\"\nkey = \"id\"".into())
        }
        ArtifactKind::Reader => ("readers", format!("kind = \"csv\"\npath = \"{path}\"")),
        ArtifactKind::Writer if is_database || path != "{FILENAME}" => {
            ("writers", "kind = \"table\"\ntable = \"FILL_IN\"".into())
        }
        ArtifactKind::Writer => ("writers", format!("kind = \"csv\"\npath = \"{path}\"")),
        ArtifactKind::Processor => {
            ("processors", "kind = \"program\"\nrun = [\"./FILL-IN\"]".into())
        }
        ArtifactKind::Batchlet
        | ArtifactKind::Decider
        | ArtifactKind::Step
        | ArtifactKind::Listener
        | ArtifactKind::Mapper => ("tasks", "kind = \"command\"\nrun = [\"./FILL-IN\"]".into()),
        ArtifactKind::Collector
        | ArtifactKind::Analyzer
        | ArtifactKind::Reducer
        | ArtifactKind::Algorithm => return None,
    })
}
