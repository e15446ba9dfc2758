//! What the tests of chunk steps share.

use rowcall_testkit::{Connection, Project, wait_until};

/// A processor that passes every record on, but stops at a [`Gate`].
pub const GATE: &str = "{ kind = 'program', run = ['sh', 'gate.sh'], timeout = '5m' }";

const GATE_SCRIPT: &str = r#"
while IFS= read -r line; do
    id=${line#*\"id\":}; id=${id#\"}; id=${id%%[!0-9]*}
    echo "$id" >>seen
    while [ -e "gate-$id" ]; do : >"at-$id"; sleep 0.02; done
    printf '%s\n' "$line"
done
"#;

/// Defines the chunk task `name`, and a map of that name whose one step `a` runs it.
pub fn chunk(p: &Project, name: &str, keys: &str) {
    define(p, name, keys);
    p.map(name).step("a", name);
}

pub fn define(p: &Project, name: &str, keys: &str) {
    p.write("gate.sh", GATE_SCRIPT);
    p.tasks(&format!("[tasks.{name}]\nkind = 'chunk'\n{keys}"));
}

/// The keys that load `in.csv` into the table `t`.
pub const LOAD: &str =
    "reader = { kind = 'csv', path = 'in.csv' }\nwriter = { kind = 'table', table = 't' }";

/// A CSV file with the column `id`, from 1.
pub fn ids(count: usize) -> String {
    (1..=count).fold("id\n".to_owned(), |text, id| format!("{text}{id}\n"))
}

/// The ids in a table, in order, with blanks between them.
pub fn ids_in(database: &Connection, table: &str) -> String {
    database.rows(&format!("SELECT id FROM {table} ORDER BY id")).join(" ")
}

/// Why the event's step `a` failed.
#[track_caller]
pub fn failure(p: &Project, eventid: &str, map: &str, params: &str) -> String {
    assert_eq!(p.run(eventid, map, params), "FAILED");
    p.attempts(eventid, "message").concat()
}

/// The outputs read, written, filtered, skipped and commits.
pub fn counts(p: &Project, eventid: &str) -> String {
    let outputs: serde_json::Value =
        serde_json::from_str(&p.event(eventid, "outputs")).expect("JSON");
    let names = ["read", "written", "filtered", "skipped", "commits"];
    names.map(|name| outputs[name].as_str().unwrap_or("none")).join(" ")
}

/// Makes a statement fail where the condition holds, until the table `faults` is emptied.
pub fn trigger(p: &Project, statement: &str, condition: &str) {
    let when = format!("{condition} AND EXISTS (SELECT 1 FROM faults)");
    let head = format!("CREATE TRIGGER fault AFTER {statement} FOR EACH ROW");
    p.sql("CREATE TABLE faults (id INTEGER); INSERT INTO faults VALUES (1)");
    p.sql(&p.kind.pick(
        format!("{head} WHEN {when} BEGIN SELECT RAISE(FAIL, 'not tonight'); END"),
        format!(
            "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS \
             $$ BEGIN IF {when} THEN RAISE 'not tonight'; END IF; RETURN NEW; END $$; \
             {head} EXECUTE FUNCTION fault()"
        ),
        format!(
            "{head} IF {when} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not tonight'; END IF"
        ),
    ));
}

/// The values of a workbook's first sheet, with blanks between them.
pub fn workbook_cells(file: &std::path::Path) -> String {
    let mut workbook =
        zip::ZipArchive::new(std::fs::File::open(file).expect("a file")).expect("a workbook");
    let sheet =
        std::io::read_to_string(workbook.by_name("xl/worksheets/sheet1.xml").expect("a sheet"));
    let sheet = sheet.expect("XML");
    let texts = sheet.split('<').filter_map(|it| Some(it.split_once('>')?.1.trim()));
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Holds [`GATE`] at the record with this id, until it is opened.
pub struct Gate<'a>(&'a Project, usize);

impl<'a> Gate<'a> {
    pub fn at(p: &'a Project, id: usize) -> Self {
        p.write(&format!("gate-{id}"), "");
        Self(p, id)
    }

    #[track_caller]
    pub fn reached(&self) -> &Self {
        let Self(p, id) = self;
        wait_until(&format!("record {id}"), || p.path(&format!("at-{id}")).exists());
        self
    }

    pub fn open(&self) {
        let Self(p, id) = self;
        std::fs::remove_file(p.path(&format!("gate-{id}"))).expect("a closed gate");
    }
}
