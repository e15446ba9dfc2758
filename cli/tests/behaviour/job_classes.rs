//! Errors of built-in parts carry the classes that Java would give them.

use rowcall::chunk::{Processor, Record, Result};
use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::ids_in;
use crate::job_support::{Jobs, expand, registry};

on_every_database!(
    rows_that_the_database_refuses_are_sql_exceptions,
    a_subclass_of_sql_exception_skips_only_its_own_rows,
    a_step_fails_if_the_database_takes_no_record,
);
on_databases!([sqlite]:
    malformed_lines_numbers_and_dates_have_their_classes,
    a_refused_row_is_retried_by_its_class_but_not_for_ever,
    an_xjcl_stream_can_exclude_sql_exceptions,
    an_xjcl_stream_says_what_keeps_it_from_skipping,
    errors_that_rust_parts_pass_on_keep_their_class,
    an_io_error_of_a_built_in_reader_is_retried_but_never_skipped,
);

const SQL: &str = "java.sql.SQLException";
const CONSTRAINT: &str = "java.sql.SQLIntegrityConstraintViolationException";
const ANY: &str = "java.lang.Exception";

fn define(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(3) NOT NULL, day DATE, CHECK (id <> 13))",
    );
    p.tasks(
        "[readers.in]\nkind = 'csv'\npath = 'in.csv'\nnull = 'none'\n\
         [writers.table]\nkind = 'table'\ntable = 't'\n\
         [writers.insert]\nkind = 'sql'\nsql = 'insert into t (id, name) values (:id, :name)'\n\
         [processors.typed]\nkind = 'convert'\nfields = { id = 'integer' }\n\
         [processors.pass]\nkind = 'pass'",
    );
}

/// A chunk step whose `list` includes the parameter `include` and excludes `exclude`.
fn chunk(list: &str) -> String {
    format!(
        r#"<step id="a"><listeners><listener ref="probe"/></listeners><chunk retry-limit="P(limit)">
        <reader ref="in"/><processor ref="P(processor)?:pass;"/><writer ref="P(writer)?:table;"/>
        <{list}-exception-classes><include class="P(include)"/><exclude class="P(exclude)"/></{list}-exception-classes>
        </chunk></step>"#
    )
}

/// Loads the line between two good ones, and returns the ids that the table then holds.
fn load(jobs: &Jobs<'_>, line: &str, parameters: &str, status: &str) -> String {
    jobs.p.sql("DELETE FROM t");
    jobs.p.write("in.csv", format!("id,name\n1,a\n{line}\n3,c\n"));
    let ended = jobs.run(&chunk("skippable"), parameters);
    let found = ended.execution.batch_status.as_str();
    assert_eq!(found, status, "{line} with {parameters}: {}", jobs.message(&ended));
    ids_in(jobs.p, "t")
}

fn rows_that_the_database_refuses_are_sql_exceptions(p: &Project) {
    define(p);
    let jobs = Jobs::new(p);
    let excluded = format!("include={ANY},exclude={SQL}");
    // The table writer finds the last two before the database does.
    for line in ["1,dup", "13,chk", "2,none", "two,b"] {
        assert_eq!(load(&jobs, line, &excluded, "FAILED"), "");
    }
    load(&jobs, "1,dup", &format!("{excluded},writer=insert"), "FAILED");
    assert_eq!(load(&jobs, "1,dup", &format!("include={SQL}"), "COMPLETED"), "1 3");
    assert_eq!(load(&jobs, "2,b,surplus", &excluded, "COMPLETED"), "1 3");
}

fn a_step_fails_if_the_database_takes_no_record(p: &Project) {
    define(p);
    let jobs = Jobs::new(p);
    p.write("in.csv", "id,name\n13,a\n13,b\n");
    let ended = jobs.run(&chunk("skippable"), &format!("include={SQL},writer=insert"));
    assert_mentions(&jobs.message(&ended.is("FAILED")), &["refused every record"]);
    assert_eq!(p.count("bt_skips"), 0);
}

fn a_subclass_of_sql_exception_skips_only_its_own_rows(p: &Project) {
    define(p);
    let (jobs, constraints) = (Jobs::new(p), format!("include={CONSTRAINT},exclude={SQL}"));
    let broken = "1,dup\n2,b\n13,chk\n4,none\n2,dup";
    assert_eq!(load(&jobs, broken, &constraints, "COMPLETED"), "1 2 3");
    load(&jobs, "two,b", &constraints, "FAILED");
    load(&jobs, "1,dup", "include=java.sql.SQLDataException", "FAILED");
    load(&jobs, "two,b", "include=java.sql.SQLDataException", "COMPLETED");
}

fn malformed_lines_numbers_and_dates_have_their_classes(p: &Project) {
    define(p);
    let jobs = Jobs::new(p);
    for (line, parameters, status) in [
        ("two,b", "include=java.lang.NumberFormatException", "COMPLETED"),
        ("1,dup", "include=java.lang.NumberFormatException", "FAILED"),
        ("two,b", "processor=typed,include=java.lang.IllegalArgumentException", "COMPLETED"),
        ("two,b", &format!("processor=typed,include={ANY},exclude={SQL}"), "COMPLETED"),
        ("2,b,surplus", "include=java.text.ParseException", "COMPLETED"),
        ("2,b,surplus", &format!("include={ANY},exclude=java.io.IOException"), "COMPLETED"),
        ("1,dup", "include=rowcall.BadRecord", "COMPLETED"),
    ] {
        load(&jobs, line, parameters, status);
    }
    p.write("in.csv", "id,name,day\n7,a,2026-02-30\n");
    let (body, class) = (chunk("skippable"), "java.time.format.DateTimeParseException");
    jobs.run(&body, &format!("include={class}")).is("COMPLETED");
    let refused = jobs.run(&body, &format!("include={ANY},exclude={class}")).is("FAILED");
    assert_mentions(&jobs.message(&refused), &["line 2", class, "excludes"]);
}

fn a_refused_row_is_retried_by_its_class_but_not_for_ever(p: &Project) {
    define(p);
    p.write("in.csv", "id,name\n13,chk\n");
    let (jobs, body) = (Jobs::new(p), chunk("retryable"));
    for (parameters, retries) in [
        (format!("include={SQL},limit=2"), 2),
        (format!("include={ANY},exclude={SQL},limit=2"), 0),
        (format!("include={SQL}"), 20),
    ] {
        let ended = jobs.run(&body, &parameters).is("FAILED");
        assert_eq!(ended.notes("on_retry_write").len(), retries, "{parameters}");
    }
}

fn an_xjcl_stream_can_exclude_sql_exceptions(p: &Project) {
    define(p);
    p.write("in.csv", "id,name\n1,a\n13,chk\n");
    let document = r#"<job name="x"><job-step name="a"><classname>GenericXDBatchStep</classname><batch-data-streams>
        <bds><logical-name>inputStream</logical-name><impl-class>in</impl-class></bds>
        <bds><logical-name>outputStream</logical-name><impl-class>table</impl-class>
          {{com.ibm.batch.bds.skip.count=5|com.ibm.batch.bds.skip.exclude.exception.class.1=${class}}}</bds>
        </batch-data-streams></job-step></job>"#;
    let (jobs, document) = (Jobs::new(p), expand(document, ("props", "prop")));
    jobs.start_document(&document, &format!("class={SQL}")).end().is("FAILED -12");
    jobs.start_document(&document, "class=java.io.IOException").end().is("COMPLETED 0");
}

fn an_xjcl_stream_says_what_keeps_it_from_skipping(p: &Project) {
    define(p);
    p.write("in.csv", "id,name\n13,chk\n");
    let document = r#"<job name="x"><job-step name="a"><classname>GenericXDBatchStep</classname><batch-data-streams>
        <bds><logical-name>inputStream</logical-name><impl-class>in</impl-class></bds>
        <bds><logical-name>outputStream</logical-name><impl-class>table</impl-class>{{PROPS}}</bds>
        </batch-data-streams></job-step></job>"#;
    let jobs = Jobs::new(p);
    let listed = |list| format!("SKIP.count=5|SKIP.{list}");
    for (props, reason) in [
        ("other=1".to_owned(), "skip.count would allow it"),
        (listed("include.exception.class.1=java.text.ParseException"), "is not among the stream's"),
        (listed("exclude.exception.class.1=java.lang.Exception"), "the job excludes"),
    ] {
        let document = document.replace("PROPS", &props.replace("SKIP", "com.ibm.batch.bds.skip"));
        let document = expand(&document, ("props", "prop"));
        let ended = jobs.start_document(&document, "").end().is("FAILED -12");
        assert_mentions(&p.event(&ended.id.instance, "message"), &[reason]);
    }
}

/// Takes a record's name for a file and then for a number.
struct Lookup;

impl Processor for Lookup {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        match record.text("name")? {
            "io" => drop(std::fs::read("no such folder/no such file")?),
            "nan" => drop("nan".parse::<u8>()?),
            _ => {}
        }
        Ok(true)
    }
}

fn errors_that_rust_parts_pass_on_keep_their_class(p: &Project) {
    define(p);
    let mut registry = registry();
    registry.processor("lookup", |_: rowcall::Params, _| Ok(Lookup));
    let jobs = Jobs::with(p, registry);
    let parameters = format!("processor=lookup,include={ANY},exclude=java.io.IOException");
    load(&jobs, "2,io", &parameters, "FAILED");
    load(&jobs, "2,nan", &parameters, "COMPLETED");
    load(&jobs, "2,nan", "processor=lookup,include=java.lang.NumberFormatException", "COMPLETED");
}

fn an_io_error_of_a_built_in_reader_is_retried_but_never_skipped(p: &Project) {
    define(p);
    p.tasks("[readers.cut]\nkind = 'jsonl'\npath = 'cut.jsonl.gz'");
    // Lines are long and few, because a retry commits them one by one.
    let gap = " ".repeat(4000);
    let lines: String =
        (100..300).map(|id| format!("{{\"id\":{id},{gap}\"name\":\"a\"}}\n")).collect();
    p.write("cut.jsonl", lines);
    let script = "gzip -c cut.jsonl | head -c -200 > cut.jsonl.gz";
    p.spawn(&mut p.program("sh", &["-c", script])).wait();
    let body = |list| {
        let body = chunk(list).replace(r#"ref="in""#, r#"ref="cut""#);
        body.replace("<chunk ", r#"<chunk item-count="100000" "#)
            .replace(r#"<listeners><listener ref="probe"/></listeners>"#, "")
    };
    let jobs = Jobs::new(p);
    let retried = jobs.run(&body("retryable"), "include=java.io.IOException,limit=1").is("FAILED");
    assert_mentions(&jobs.message(&retried), &["the gzip file is cut short"]);
    assert_eq!(retried.step("a").metrics.rollback, 2);
    jobs.run(&body("skippable"), "include=java.io.IOException").is("FAILED");
}
