//! xJCL. A test's number is that of its rule in docs/job-xml-rules.md.

use rowcall::Registry;
use rowcall::chunk::{Fault, Result};
use rowcall::job::{JobStep, Next, Streams};
use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{ids, ids_in};
use crate::job_kit::Ended;
use crate::job_kit::artifacts::Probe;
use crate::job_support::{self, Jobs, expand, faults};

on_every_database!(r63_many_streams_go_on_from_one_checkpoint);
on_databases!([sqlite]:
    r58_the_job_s_children_stand_in_any_order,
    r59_a_step_is_a_class_a_jndi_name_or_a_program,
    r60_steps_run_in_order_whatever_their_return_codes,
    r61_a_step_runs_if_its_condition_holds,
    r62_a_step_of_one_s_own_is_created_iterated_and_destroyed,
    r64_checkpoints_go_by_records_or_by_time,
    r65_jobsum_is_the_highest_code,
    r66_variables_nest_and_must_resolve,
    r67_subjobs_each_go_through_the_steps,
    r68_the_built_in_parameterizer_reads_its_props,
    r69_a_job_is_suspended_resumed_cancelled_and_restarted,
    r70_generic_steps_pass_records_on_and_threshold_steps_divert_them,
    r71_streams_skip_and_steps_retry,
    r72_stock_streams_are_the_definitions_of_their_classes,
);

const STOCK: &str = "com.ibm.websphere.batch.devframework.datastreams.patterns";
const GENERIC: &str =
    "com.ibm.websphere.batch.devframework.steps.technologyadapters.GenericXDBatchStep";
const BY_TWO: &str = r#"<checkpoint-algorithm-ref name="two"/>"#;
const SUMMED: &str = r#"<results-ref name="sum"/>"#;

fn xjcl(body: &str) -> String {
    let job = format!(
        r#"<job name="x">{body}
        <checkpoint-algorithm name="two"><classname>com.ibm.wsspi.batch.checkpointalgorithms.recordbased</classname>{{{{recordcount=2}}}}</checkpoint-algorithm>
        <results-algorithms><results-algorithm name="sum"><classname>com.ibm.wsspi.batch.resultsalgorithms.jobsum</classname></results-algorithm></results-algorithms>
        </job>"#
    );
    expand(&job, ("props", "prop"))
}

fn step(name: &str, class: &str, rest: &str) -> String {
    format!(r#"<job-step name="{name}"><classname>{class}</classname>{rest}</job-step>"#)
}

fn coded(name: &str, code: &str, rest: &str) -> String {
    step(name, "do", &format!("{{{{exit={code}}}}}{rest}"))
}

/// Each is a logical name, a class and props.
fn streams(all: &[[&str; 3]]) -> String {
    let one = |[name, class, props]: &[&str; 3]| {
        format!(
            "<bds>{{{{{props}}}}}<impl-class>{class}</impl-class><logical-name>{name}</logical-name></bds>"
        )
    };
    format!("<batch-data-streams>{}</batch-data-streams>", all.iter().map(one).collect::<String>())
}

fn generic(input: &str, output: &str, rest: &str) -> String {
    step(
        "a",
        GENERIC,
        &(streams(&[["inputStream", "probe", input], ["outputStream", "probe", output]]) + rest),
    )
}

fn when(condition: &str, tests: &[&str]) -> String {
    let test = |it: &&str| match it.split(' ').collect::<Vec<_>>()[..] {
        [step, operator, value] => format!(
            r#"<returncode-expression step="{step}" operator="{operator}" value="{value}"/>"#
        ),
        _ => panic!("three words"),
    };
    format!(
        "<step-scheduling {condition}>{}</step-scheduling>",
        tests.iter().map(test).collect::<String>()
    )
}

fn run<'a>(jobs: &'a Jobs<'_>, body: &str, parameters: &str) -> Ended<'a> {
    jobs.start_document(&xjcl(body), parameters).end()
}

/// Takes one record from each of its `inputs`, and writes each to all its `outputs`.
struct Copy(Probe);

impl JobStep for Copy {
    fn create(&mut self) -> Result<()> {
        self.0.note("create");
        Ok(())
    }

    fn process(&mut self, streams: &mut Streams) -> Result<Next> {
        let mut next = Next::Complete;
        for input in self.0.get("inputs").split(';') {
            let Some(record) = streams.read(input)? else { continue };
            let first =
                record.fields().next().map(|(_, value)| value.text.to_owned()).unwrap_or_default();
            if first == self.0.get("fail") {
                return Err(Fault::fatal("as asked"));
            }
            self.0
                .get("outputs")
                .split(';')
                .try_for_each(|it| streams.write(it, record.clone()))?;
            next = if first == self.0.get("force") { Next::Checkpoint } else { Next::Continue };
        }
        Ok(next)
    }

    fn destroy(&mut self) -> Result<i32> {
        self.0.note("destroy");
        Ok(self.0.number("code") as i32)
    }
}

fn registry() -> Registry {
    let mut registry = job_support::registry();
    registry.job_step("Copy", |properties, context| Ok(Copy(Probe::new(properties, context))));
    registry
}

fn r58_the_job_s_children_stand_in_any_order(p: &Project) {
    let head = r#"<jndi-name>ejb/Controller</jndi-name>{{j=1}}<job-type>Batch</job-type>
        <job-scheduling-criteria><required-capability expression="os_linux"/></job-scheduling-criteria>
        <step-scheduling-criteria><scheduling-mode>sequential</scheduling-mode></step-scheduling-criteria>"#;
    let document = xjcl(&(step("a", "do", "{{list=yes}}") + head));
    let document = document.replace(
        r#"name="x""#,
        r#"name="x" default-application-name="App" class="c" accounting="a""#,
    );
    Jobs::new(p)
        .start_document(&document, "")
        .end()
        .is("COMPLETED 0")
        .noted("has", "has list=yes | list=yes | j=1");
    assert_mentions(
        &p.rowcall(&["check", "job.xml"]).exits(0),
        &["job.xml:2: capabilities are not matched"],
    );
    assert_mentions(
        &faults(p, &document.replace("sequential", "parallel")),
        &["bad.xml:3: scheduling-mode must be sequential"],
    );
    assert_mentions(
        &faults(p, &document.replace("job-type", "job-tpye")),
        &["did you mean 'job-type'?"],
    );
}

fn r59_a_step_is_a_class_a_jndi_name_or_a_program(p: &Project) {
    p.tasks("[tasks.'/bin/report']\nkind = 'command'\nshell = 'echo $ROWCALL_PARAM_arg1 $ROWCALL_PARAM_arg2 $ROWCALL_PARAM_MODE > ran; exit 4'");
    let native = r#"<job-step name="c"><exec executable="${program}"><arg line="-x"/><arg line="y"/></exec>
        <env-entries><env-var name="MODE" value="fast"/></env-entries></job-step>"#;
    let body = step("a", "do", "")
        + r#"<job-step name="b" application-name="App"><jndi-name>do</jndi-name></job-step>"#
        + native;
    let jobs = Jobs::new(p);
    run(&jobs, &body, "program=/bin/report").is("COMPLETED 0").ran("a b c").has("c", "COMPLETED 4");
    assert_eq!((p.read("ran"), p.count("bt_marks")), ("-x y fast\n".to_owned(), 0));
    // The document only names a program, and a server's definitions say what runs.
    let running = jobs.start_document(&xjcl(&body), "program=/bin/true");
    p.wait_for_node(&running.id.instance, "c", "RUNNING");
    assert_mentions(
        &p.rowcall(&["status", &running.id.instance]).ok(),
        &["no task server serves the name '/bin/true'"],
    );
    running.stop().end().is("STOPPED -8");
}

fn r60_steps_run_in_order_whatever_their_return_codes(p: &Project) {
    let (jobs, body) = (
        Jobs::new(p),
        coded("z", "16", "") + &step("m", "do", "{{fail=${fail}}}") + &coded("a", "0", ""),
    );
    run(&jobs, &body, "fail=").is("COMPLETED 0").ran("z m a");
    run(&jobs, &body, "fail=yes").is("FAILED -12").ran("z m");
}

fn r61_a_step_runs_if_its_condition_holds(p: &Project) {
    let conditions = [
        ("eq", when("", &["a eq 4"])),
        ("lt", when("", &["a lt 4"])),
        ("le", when("", &["a le 4", "a ge 4"])),
        ("and", when(r#"condition="AND""#, &["a gt 3", "a gt 4"])),
        ("or", when(r#"condition="OR""#, &["a gt 4", "eq eq 0"])),
        ("after-skipped", when("", &["lt eq 0"])),
    ];
    let body = coded("a", "4", "")
        + &conditions.map(|(name, it)| coded(name, "0", &it)).concat()
        + &coded("last", "0", "");
    let jobs = Jobs::new(p);
    let ended = run(&jobs, &body, "").is("COMPLETED 0").ran("a eq le or last");
    assert_mentions(
        &p.nodes(&ended.id.instance, "path, status").join(" "),
        &["and|SKIPPED", "lt|SKIPPED"],
    );
    assert_mentions(
        &faults(p, &xjcl(&body.replace(r#"step="lt""#, r#"step="last""#))),
        &["no step 'last' comes before"],
    );
}

fn r62_a_step_of_one_s_own_is_created_iterated_and_destroyed(p: &Project) {
    let own = streams(&[["in", "probe", "count=4"], ["outputStream", "probe", ""]])
        + "{{inputs=in|outputs=outputStream|force=1|code=8|fail=${fail}}}";
    let (jobs, body) = (Jobs::with(p, registry()), step("a", "Copy", &(own + BY_TWO + SUMMED)));
    let calls = "create|destroy|write ";
    run(&jobs, &body, "fail=")
        .is("COMPLETED 8")
        .noted(calls, "create; write [1]; write [2,3]; write [4]; destroy");
    run(&jobs, &body, "fail=3")
        .is("FAILED -12")
        .has("a", "FAILED")
        .noted(calls, "create; write [1]; destroy");
}

fn r63_many_streams_go_on_from_one_checkpoint(p: &Project) {
    p.sql("CREATE TABLE t (id INT); CREATE TABLE u (id INT CHECK (id <> 13))");
    p.write("low.csv", ids(5));
    p.write("high.csv", "id\n11\n12\n13\n14\n");
    p.tasks(
        "[readers.In]\nkind = 'csv'\npath = '{FILENAME}'\n[writers.File]\nkind = 'csv'\npath = 'all.csv'\n\
         [writers.T]\nkind = 'table'\ntable = 't'\n[writers.U]\nkind = 'table'\ntable = 'u'",
    );
    let all = streams(&[
        ["low", "In", "FILENAME=low.csv"],
        ["high", "In", "FILENAME=high.csv"],
        ["t", "T", ""],
        ["u", "U", "com.ibm.batch.bds.skip.count=1"],
        ["file", "File", ""],
    ]);
    let own =
        step("b", "Copy", &(all + BY_TWO + "{{inputs=low;high|outputs=t;u;file|fail=${fail}}}"));
    let jobs = Jobs::with(p, registry());
    let first = run(&jobs, &(coded("a", "4", SUMMED) + &own), "fail=14").is("FAILED -12");
    assert_eq!(ids_in(p, "t"), "1 2 11 12");
    first.restart("fail=").is("COMPLETED 4").ran("b");
    assert_eq!([ids_in(p, "t"), ids_in(p, "u")], ["1 2 3 4 5 11 12 13 14", "1 2 3 4 5 11 12 14"]);
    assert_eq!(p.read("all.csv"), "id\n1\n11\n2\n12\n3\n13\n4\n14\n5\n");
}

fn r64_checkpoints_go_by_records_or_by_time(p: &Project) {
    let algorithm = |name, class, props| {
        format!(
            r#"<checkpoint-algorithm name="{name}"><classname>{class}</classname>{{{{{props}}}}}</checkpoint-algorithm>"#
        )
    };
    let others =
        algorithm("time", "com.ibm.wsspi.batch.checkpointalgorithms.timebased", "interval=1")
            + &algorithm(
                "base",
                "com.ibm.wsspi.batch.checkpointalgorithms.RecordbasedBase",
                "TransactionTimeOut=1",
            )
            + &algorithm("own", "probe", "every=3");
    let (jobs, body) = (
        Jobs::new(p),
        generic(
            "count=${count}|millis=${millis}",
            "",
            r#"<checkpoint-algorithm-ref name="${by}"/>"#,
        ) + &others,
    );
    let slow = ["by=time,count=2,millis=1000", "by=base,count=1,millis=1100"]
        .map(|it| jobs.start_document(&xjcl(&body), it));
    run(&jobs, &body, "by=two,count=3,millis=0").noted("write ", "write [1,2]; write [3]");
    run(&jobs, &body, "by=own,count=4,millis=0").noted("write ", "write [1,2,3]; write [4]");
    run(&jobs, &body, "by=base,count=0,millis=0").is("COMPLETED 0");
    let [timed, late] = slow.map(|it| it.end());
    timed.noted("write ", "write [1]; write [2]");
    assert_mentions(&jobs.message(&late), &["past its transaction timeout of 1s"]);
    run(&jobs, &generic("count=10001", "", ""), "")
        .counted("a", [10_001, 10_001, 0, 2, 0, 0, 0, 0]);
    assert_mentions(
        &faults(p, &xjcl(&generic("", "", &BY_TWO.repeat(2)))),
        &["takes only one <checkpoint-algorithm-ref>"],
    );
}

fn r65_jobsum_is_the_highest_code(p: &Project) {
    let jobs = Jobs::new(p);
    run(&jobs, &(coded("a", "4", SUMMED) + &coded("b", "8", SUMMED) + &coded("c", "12", "")), "")
        .is("COMPLETED 8");
    run(&jobs, &coded("a", "4", ""), "").is("COMPLETED 0");
    let missing = generic("", "", "{{BATCHRECORDPROCESSOR=Missing}}");
    assert_mentions(
        &jobs.message(&run(&jobs, &missing, "").is("FAILED -14")),
        &["this server has no processor 'Missing'"],
    );
    let running =
        jobs.start_document(&xjcl(&step("a", "do", "{{hold=yes}}")), "").reaches("holding", 1);
    p.obey(&running.id.instance, "KILL", "a");
    running.end().is("FAILED -10");
}

fn r66_variables_nest_and_must_resolve(p: &Project) {
    p.settings("[controller]\nsystem_properties = 'root=/srv,day=system'");
    let defaults = r#"<substitution-props><prop name="day" value="mon"/><prop name="which" value="day"/><prop name="step" value="load"/>
        <prop name="dir" value="${root}/in"/></substitution-props><!-- ${ignored} -->"#;
    let body = format!(
        "{defaults}\n{}",
        step(
            "${step}",
            "${class}",
            r#"<props><prop name="say" value="${dir}/${${which}}.${day}"/></props>"#
        )
    );
    let jobs = Jobs::new(p);
    run(&jobs, &body, "class=do").noted("do", "do load /srv/in/mon.mon");
    run(&jobs, &body, "class=do,day=${x}").noted("do", "do load /srv/in/${x}.${x}");

    assert_mentions(
        &p.rowcall(&["run", "job.xml"]).exits(1),
        &["job.xml:3: the variable 'class' has no value"],
    );
    assert_eq!(p.run("e", "x", ""), "REJECTED");
    assert_mentions(&p.event("e", "message"), &["line 3: the variable 'class' has no value"]);
    assert_mentions(
        &p.order("e", "RESTART", "", "class=do,step=other"),
        &["'step' names the job or a step"],
    );
    assert_eq!(p.order("e", "RESTART", "", "class=do"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_mentions(&faults(p, &xjcl(&body.replace("${root}/in", "${dir}"))), &["in a circle"]);
}

fn parallel(props: &str) -> String {
    format!(
        r#"<run instances="multiple" jvm="multiple">{{{{{}}}}}</run>"#,
        props.replace('~', "com.ibm.websphere.batch.parallel.")
    )
}

fn r67_subjobs_each_go_through_the_steps(p: &Project) {
    let all = parallel(
        "~parameterizer=probe|~synchronization=probe|~subjobanalyzer=probe|~subjobcollector=probe|count=2",
    );
    let steps = step("a", "do", &("{{exit=${index}|hold=${hold}}}".to_owned() + SUMMED))
        + &step("b", "do", &("{{fail=${fail}}}".to_owned() + &when("", &["a eq 1"])));
    let jobs = Jobs::new(p);
    // The second subjob goes on to its next step while the first is still in its first.
    let running = jobs
        .start_document(&xjcl(&(all.clone() + &steps)), "hold=1,fail=yes")
        .reaches("do b @2", 1);
    let first = running
        .release()
        .end()
        .is("FAILED -12")
        .noted_in_any_order("do", "do a @1; do a @2; do b @2");
    let first = first.noted(
        "begin|analyze_status|rollback",
        "begin; analyze_status COMPLETED 0; analyze_status FAILED FAILED; rollback",
    );
    first
        .restart("hold=,fail=")
        .is("COMPLETED 1")
        .noted("do|analyze", "do b @2; analyze_data 2; analyze_status COMPLETED 1");

    let one = step("a", "do", &(all.clone() + "{{exit=${index}}}" + SUMMED)) + &coded("b", "0", "");
    run(&jobs, &one, "").is("COMPLETED 1").noted_in_any_order("do", "do a @1; do a @2; do b");
    let unresolved =
        run(&jobs, &(all + &step("a", "do", "{{say=${nobody}}}")), "").is("FAILED -12");
    assert_mentions(&jobs.message(&unresolved), &["line 1: the variable 'nobody' has no value"]);
    assert_mentions(
        &faults(p, &xjcl(&(parallel("") + &steps))),
        &["needs the prop com.ibm.websphere.batch.parallel.parameterizer"],
    );
}

fn r68_the_built_in_parameterizer_reads_its_props(p: &Project) {
    let own = ["jobs=2", "prop.the.file.1=one", "prop.the.file.2=two"]
        .map(|it| format!("com.ibm.wsspi.batch.parallel.{it}"))
        .join("|");
    let props = format!(
        "~parameterizer=com.ibm.ws.batch.parallel.BuiltInParameterizer|com.ibm.ws.batch.parallel.MAXIMUM_CONCURRENT_SUBJOBS=1|{own}"
    );
    let body =
        parallel(&props) + &step("a", "do", "{{say=${the.file}|hold=yes}}") + &coded("b", "0", "");
    let jobs = Jobs::new(p);
    let running = jobs.start_document(&xjcl(&body), "").reaches("holding @1", 1);
    p.let_others_pass();
    running.release().end().noted("do", "do a one @1; do b @1; do a two @2; do b @2");
    assert_mentions(
        &faults(p, &xjcl(&body.replace("file.2", "file.3"))),
        &["must be a whole number from 1 to 2"],
    );
}

fn r69_a_job_is_suspended_resumed_cancelled_and_restarted(p: &Project) {
    p.settings("lease = '2s'");
    let jobs = Jobs::new(p);
    let running = jobs
        .start_document(&xjcl(&generic("count=1000000|millis=${millis}", "", BY_TWO)), "millis=5")
        .reaches("read 3", 1);
    let event = running.id.instance.clone();
    p.obey(&event, "SUSPEND", "");
    p.wait_until_idle();
    assert_mentions(&p.rowcall(&["status", &event]).ok(), &["SUSPENDED", "exit_status=-4"]);
    p.obey(&event, "RESUME", "");
    let read = crate::job_kit::artifacts::trace(&running.id)
        .iter()
        .filter(|it| it.starts_with("read "))
        .count();
    let cancelled =
        running.reaches(&format!("read {}", read + 3), 1).stop().end().is("STOPPED -8").ran("a");
    let total = cancelled.step("a").metrics.write;
    let written: Vec<_> = cancelled
        .notes("write ")
        .concat()
        .replace("]write [", ",")
        .trim_matches(|c: char| !c.is_numeric())
        .split(',')
        .map(str::to_owned)
        .collect();
    assert_eq!(written, (1..=total).map(|n| n.to_string()).collect::<Vec<_>>());
    cancelled
        .restarting("millis=5")
        .reaches(&format!("reader.open {total}"), 1)
        .stop()
        .end()
        .is("STOPPED -8");
}

fn r70_generic_steps_pass_records_on_and_threshold_steps_divert_them(p: &Project) {
    let jobs = Jobs::new(p);
    let processed = generic("count=3", "", "{{BATCHRECORDPROCESSOR=probe|filter=2|code=4}}");
    run(&jobs, &processed, "").has("a", "COMPLETED 4").noted("write ", "write [1,3]");
    let all = streams(&[
        ["inputStream", "probe", "count=6"],
        ["outputStream", "probe", ""],
        ["errorStream", "probe", "tag=error."],
    ]);
    let props = "{{BATCHRECORDPROCESSOR=probe|filter=1;3;6|threshold_policy=com.ibm.${policy}BasedThresholdPolicy|error_threshold=${most}}}";
    let body = step("a", "ejb/ThresholdBatchStep", &(all + BY_TWO + props));
    let first = run(&jobs, &body, "policy=Record,most=1").is("FAILED -12");
    let first = first
        .noted("write |error.write ", "write [2]; error.write [1]; write [4]; error.write [3]");
    first
        .restart("policy=Record,most=1")
        .is("COMPLETED 0")
        .noted("write |error.write ", "write [5]; error.write [6]");
    run(&jobs, &body, "policy=Percentage,most=50").is("COMPLETED 0");
    run(&jobs, &body, "policy=Percentage,most=49").is("FAILED -12");
}

fn r71_streams_skip_and_steps_retry(p: &Project) {
    let jobs = Jobs::new(p);
    let skipping =
        |more| generic(&format!("count=4|fail=1;3|com.ibm.batch.bds.skip.{more}"), "", "");
    run(&jobs, &skipping("count=2"), "").is("COMPLETED 0").noted("write ", "write [2,4]");
    run(&jobs, &skipping("count=1"), "").is("FAILED -12");
    run(&jobs, &skipping("count=2|com.ibm.batch.bds.skip.include.exception.class.1=Other"), "")
        .is("FAILED -12");
    run(&jobs, &skipping("count=2|com.ibm.batch.bds.skip.exclude.exception.class.1=Other"), "")
        .is("COMPLETED 0");
    let retrying = |more| {
        generic("count=4", "fail=3;4", &format!("{BY_TWO}{{{{com.ibm.batch.step.retry.{more}}}}}"))
    };
    let calls = "reader.open -; write [1,2]; reader.open 2; reader.open 2; write [3,4]";
    run(&jobs, &retrying("count=2"), "").is("COMPLETED 0").noted("reader.open|write ", calls);
    run(&jobs, &retrying("count=1"), "").is("FAILED -12");
    run(&jobs, &retrying("count=2|com.ibm.batch.step.retry.exclude.exception.class.1=Parent"), "")
        .is("FAILED -12");
}

fn r72_stock_streams_are_the_definitions_of_their_classes(p: &Project) {
    p.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)");
    p.tasks(&format!(
        "[readers.'my.Query']\nkind = 'sql'\nsql = 'select id from t where id >= :least'\nkey = 'id'\n\
         [writers.'{STOCK}.TextFileWriter']\nkind = 'csv'\npath = '{{FILENAME}}'\n\
         [writers.'my.Bytes']\nkind = 'jsonl'\npath = '{{FILENAME}}'"
    ));
    let copy = |class: &str, props| {
        let query = "IMPLCLASS=my.Query|least=2|ds_jndi_name=${unused}|jdbc_url=jdbc:db2://nowhere/x|pswd=hunter2|debug=true";
        let (reader, writer) = (format!("{STOCK}.LocalJDBCReader"), format!("{STOCK}.{class}"));
        step(
            "a",
            GENERIC,
            &streams(&[["inputStream", &reader, query], ["outputStream", &writer, props]]),
        )
    };
    let jobs = Jobs::new(p);
    for (append, expected) in
        [("false", "id\n2\n3\n"), ("true", "id\n2\n3\n2\n3\n"), ("", "id\n2\n3\n")]
    {
        let body = copy(
            "TextFileWriter",
            "PATTERN_IMPL_CLASS=my.Undefined|FILENAME=out.csv|append=${append}",
        );
        run(&jobs, &body, &format!("append={append}")).is("COMPLETED 0");
        assert_eq!(p.read("out.csv"), expected);
    }
    p.write("bytes", "old\n");
    run(&jobs, &copy("FileByteWriter", "PATTERN_IMPL_CLASS=my.Bytes|FILENAME=bytes"), "");
    assert_eq!(p.read("bytes"), "old\n{\"id\":2}\n{\"id\":3}\n");
    let named = run(&jobs, &copy("TextFileWriter", "FILENAME=out|AppendJobIdToFileName=true"), "");
    assert_eq!(p.read(&format!("out.{}", named.id.instance)), "id\n2\n3\n");
    assert!(
        !(p.text("SELECT document FROM bt_nodemap")
            + &p.rows("SELECT document FROM bt_plans").concat())
            .contains("hunter2")
    );
}
