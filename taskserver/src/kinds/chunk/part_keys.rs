//! What the text of a load's definition tells about its rows.

use rowcall_common::Text;
use rowcall_common::load::digest;
use rowcall_common::template::Template;
use rowcall_datasource::DataSource;
use serde::Deserialize;
use toml::Value;

/// The keys of a chunk task or of one of its parts that decide which rows it writes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PartKeys {
    source: Option<String>,
    table: Option<String>,
    sql: Option<String>,
    atomic: bool,
    reader: Option<Box<Self>>,
    writer: Option<Box<Self>>,
    processors: Vec<Value>,
    params: Option<Value>,
    encoding: Option<Value>,
    decimal: Option<Value>,
    date_order: Option<Value>,
    date_format: Option<Value>,
    years_from: Option<Value>,
    timezone: Option<Value>,
    fields: Option<Value>,
    emit: Option<Value>,
    records: Option<Value>,
}

impl PartKeys {
    /// The most rows that the writer puts into the table for one record, if that is known.
    pub fn rows_per_record(&self, table: &str, source: &DataSource) -> Option<u64> {
        match (&self.writer, &self.table) {
            (Some(writer), _) => writer.rows_per_record(table, source),
            (_, Some(own)) => {
                let name = own.rsplit('.').next()?.trim_matches(['"', '`']);
                name.eq_ignore_ascii_case(table).then_some(1)
            }
            _ => source.parse(self.sql.as_ref()?).ok()?.most_rows_inserted(table),
        }
    }

    /// The `table` of a task's writer.
    pub fn table(&self) -> Option<Text> {
        self.writer.as_ref()?.table.as_deref().map(Text::from)
    }

    /// The names that a task's processors and writer take values by.
    pub fn row_params(&self, source: &DataSource) -> Vec<Text> {
        let Some(writer) = &self.writer else { return Vec::new() };
        let queries = self.processors.iter().filter_map(|it| it.get("sql")?.as_str());
        let scripts = queries.chain(writer.sql.as_deref()).filter_map(|it| source.parse(it).ok());
        let mut names = Vec::new();
        scripts.for_each(|it| names.extend(it.parameters().cloned()));
        // A rule changes no row, and keeps none out without a word.
        let processors = self.processors.iter().filter(|it| !is_of_kind(it, "validate"));
        let mut values: Vec<_> = processors.chain(&writer.params).chain(&writer.records).collect();
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => names.extend(Template::new(text).names().cloned()),
                Value::Array(items) => values.extend(items),
                Value::Table(table) => values.extend(table.values()),
                _ => {}
            }
        }
        names
    }

    /// The settings that say what a task's values mean and which records it keeps. Each is its key
    /// and a digest of one value, so a list of formats may grow.
    pub fn meanings(&self) -> Vec<String> {
        let mut settings = Vec::new();
        for part in self.reader.iter().chain(&self.writer) {
            settings.extend([
                ("encoding", part.encoding.as_ref()),
                ("decimal", part.decimal.as_ref()),
                ("date_order", part.date_order.as_ref()),
                ("date_format", part.date_format.as_ref()),
                ("years_from", part.years_from.as_ref()),
                ("timezone", part.timezone.as_ref()),
            ]);
        }
        settings.extend(self.processors.iter().map(|it| ("keep", it.get("keep"))));
        settings.extend(self.processors.iter().map(|it| ("sql", it.get("sql"))));
        for kind in ["compute", "set"] {
            let processors = self.processors.iter().filter(|it| is_of_kind(it, kind));
            let fields = processors.filter_map(|it| it.get("fields")?.as_table());
            settings.extend(fields.flat_map(|it| it.values()).map(|it| (kind, Some(it))));
        }
        let listed = settings
            .into_iter()
            .flat_map(|(key, value)| items(value).iter().map(move |it| (key, it)));
        let written = self.writer.iter().flat_map(|it| {
            let of_details = it.records.as_ref().and_then(|it| it.get("detail")?.get("fields"));
            it.fields.iter().chain(of_details).map(|it| ("fields", it))
        });
        let layout = self.reader.iter().flat_map(|it| it.layout()).chain(written);
        let text = |it: &Value| it.as_str().map_or_else(|| it.to_string(), str::to_owned);
        listed.chain(layout).map(|(key, it)| format!("{key} {}", digest(&text(it)))).collect()
    }

    /// A reader's keys that say which fields its records have. Each counts as a whole.
    fn layout(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        let types = self.records.iter().filter_map(Value::as_table).flat_map(|it| it.values());
        let of_types = types.flat_map(|it| ["fields", "use"].map(|key| (key, it.get(key))));
        let own = [("fields", self.fields.as_ref()), ("emit", self.emit.as_ref())];
        own.into_iter().chain(of_types).filter_map(|(key, value)| Some((key, value?)))
    }

    /// Whether the reader of an atomic task queries the table that its writer fills.
    pub fn reads_uncommitted(&self, source: &DataSource) -> bool {
        let Some(reader) = self.reader.as_ref().filter(|_| self.atomic) else { return false };
        let mut words = reader.sql.iter().flat_map(|it| it.split(|c: char| !is_in_name(c)));
        reader.source.as_deref().unwrap_or("default") == source.name().as_str()
            && words.any(|word| self.rows_per_record(word, source).is_some())
    }
}

fn is_of_kind(processor: &Value, kind: &str) -> bool {
    processor.get("kind").and_then(Value::as_str) == Some(kind)
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The items of a key that takes one value or a list.
fn items(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(items)) => items,
        value => value.map_or(&[], std::slice::from_ref),
    }
}
