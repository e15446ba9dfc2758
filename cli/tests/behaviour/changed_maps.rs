//! `migrate` lists the stored maps whose meaning changes.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

use crate::stored_support as fixtures;

on_every_database!(an_upgrade_lists_the_maps_whose_meaning_changes);

const JOB: &str = r##"<job id="risky" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
<step id="a"><batchlet ref="NOOP"/><next on="*" to="b"/></step>
<step id="b" next="c"><chunk><reader ref="r"/><writer ref="w"/><skippable-exception-classes>
<exclude class="java.sql.SQLException"/></skippable-exception-classes></chunk></step>
<step id="c"><properties><property name="out" value="#{systemProperties['user.home']}/out"/>
<property name="in" value="#{systemProperties['user.dir']}?:/in;"/></properties>
<batchlet ref="NOOP"/><partition><mapper ref="MAP"/></partition><end on="COMPLETED"/></step>
</job>"##;

fn an_upgrade_lists_the_maps_whose_meaning_changes(p: &Project) {
    let old = fixtures::load(&fixtures::of_release("0.1.0").join("in-flight"), p.kind);
    let job = old.quote(JOB);
    old.sql(&format!(
        "INSERT INTO bt_nodemap (nodemapid, type, document) VALUES ('risky', 2, {job})"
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
            "for a failure:\n    risky: line 2\n",
            "SQLException:\n    risky: line 4\n",
            "has it:\n    risky: line 5\n",
            "no partitions:\n    risky: line 7\n",
        ],
    );
    for unchanged in ["short", "export", "amended", "xjcl"] {
        assert!(!told.contains(&format!(" {unchanged}:")), "{told}");
    }
    assert!(!p.rowcall(&["migrate"]).ok().contains("risky"));
}
