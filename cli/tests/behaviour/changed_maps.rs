//! `migrate` lists the stored maps whose meaning changes.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::stored_support as fixtures;

on_every_database!(an_upgrade_lists_the_maps_whose_meaning_changes);
on_databases!([sqlite]: a_file_that_another_command_upgrades_is_listed_too);

const JOB: &str = r##"<job id="risky" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
<step id="a"><batchlet ref="NOOP"/><next on="*" to="b"/></step>
<step id="b" next="c"><chunk><reader ref="r"/><writer ref="w"/><skippable-exception-classes>
<exclude class="java.sql.SQLException"/></skippable-exception-classes></chunk></step>
<step id="c"><properties><property name="out" value="#{systemProperties['user.home']}/out"/>
<property name="in" value="#{systemProperties['user.dir']}?:/in;"/></properties>
<batchlet ref="NOOP"/><partition><mapper ref="MAP"/></partition><end on="COMPLETED"/></step>
<step id="d"><chunk><reader ref="r"/><writer ref="w"/><retryable-exception-classes>
<include class="java.io.IOException"/>
<include class="com.example.Busy"/></retryable-exception-classes></chunk></step>
<flow id="e"><step id="f"><batchlet ref="NOOP"/><end on="COMPLETED"/></step><end on="*"/></flow>
</job>"##;

const GRID_JOB: &str = r#"<job name="grid"><run instances="multiple"><props>
<prop name="com.ibm.websphere.batch.parallel.parameterizer" value="MAP"/></props></run>
<job-step name="a"><classname>STEP</classname><props>
<prop name="com.ibm.batch.step.retry.count" value="3"/>
<prop name="com.ibm.batch.step.retry.exclude.exception.class.1" value="java.lang.RuntimeException"/>
</props></job-step></job>"#;

fn an_upgrade_lists_the_maps_whose_meaning_changes(p: &Project) {
    let old = fixtures::load(&fixtures::of_release("0.1.0").join("in-flight"), p.kind);
    let (job, grid) = (old.quote(JOB), old.quote(GRID_JOB));
    old.sql(&format!(
        "INSERT INTO bt_nodemap (nodemapid, type, document) VALUES ('risky', 2, {job}), ('grid', 3, {grid})"
    ));
    p.settings_at(&old.url, "");

    let printing = p.start(&["migrate", "--print"]);
    assert!(!printing.wait().ok().contains("risky"), "the list is no SQL");
    assert_mentions(&printing.stderr(), &["risky: line 2"]);

    let told = p.rowcall(&["migrate"]).ok();
    assert_mentions(
        &told,
        &[
            "for each value:\n    halted: each\n    saved: use\n    unsaved: each\n",
            "disagree:\n    unsaved: alike, mixed\n",
            "    night: branches, parts, ready\n",
            "for a failure:\n    risky: line 2, line 5\n",
            "SQLException:\n    grid: line 5\n    risky: line 4, line 9\n",
            "at most:\n    grid: line 4\n    risky: line 8\n",
            "has it:\n    risky: line 5\n",
            "no partitions:\n    grid: line 2\n    risky: line 7\n",
        ],
    );
    for unchanged in ["short", "export", "amended", "xjcl"] {
        assert!(!told.contains(&format!(" {unchanged}:")), "{told}");
    }
    assert!(!p.rowcall(&["migrate"]).ok().contains("risky"));
}

fn a_file_that_another_command_upgrades_is_listed_too(p: &Project) {
    let old = fixtures::load(&fixtures::of_release("0.1.0").join("in-flight"), p.kind);
    p.settings_at(&old.url, "");
    p.write("new.toml", "[maps.new.steps]\na = { task = 'NOOP' }");
    let apply = p.start(&["apply", "new.toml"]);
    apply.wait().ok();
    assert_mentions(&apply.stderr(), &["halted: each"]);
}
