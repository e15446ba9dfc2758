//! `runif` on splits and lists.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

on_every_database!(a_condition_on_a_split_is_decided_for_each_value);
on_databases!([sqlite]:
    a_list_is_matched_whole_or_by_entries_that_agree,
    a_range_is_matched_as_the_list_of_its_values,
    values_that_were_left_out_stay_out_after_a_restart,
    a_refusal_after_a_change_of_runif_names_the_value,
);

fn a_condition_on_a_split_is_decided_for_each_value(p: &Project) {
    p.map("inner").step("x", "WORK");
    let map = p.map("m");
    map.step("a", "WORK").splitby("item").runif("item!=*test*");
    map.submap("s", "inner").splitby("item").runif("item=?est");
    map.step("then", "NOOP").after("a");
    p.serve();

    assert_eq!(p.run("e", "m", "item=east;test;west"), "COMPLETED");
    assert_eq!(p.started(), ["e/a:east", "e/a:west", "e/s[test]/x:test", "e/s[west]/x:west"]);
    assert_eq!(p.nodes("e", "path, status, total, done")[0], "a|COMPLETED|2|2");

    assert_eq!(p.run("none", "m", "item=test1;test2"), "COMPLETED");
    assert_eq!(p.nodes("none", "path, status"), ["a|SKIPPED", "s|SKIPPED", "then|SKIPPED"]);

    // Every other value is left out, so those that run are no few ranges.
    p.map("range").step("a", "NOOP").splitby("n").runif("n=*7");
    assert_eq!(p.run("range", "range", "n=001..300"), "COMPLETED");
    assert_eq!(p.attempts("range", "COUNT(*), MIN(splitkey), MAX(splitkey)"), ["30|007|297"]);
}

fn a_list_is_matched_whole_or_by_entries_that_agree(p: &Project) {
    p.serve();
    let cases = [
        ("ok=yes", "yes;yes", "COMPLETED"),
        ("ok!=yes", "yes; yes", "SKIPPED"),
        ("ok=yes", "no;no", "SKIPPED"),
        ("ok=*yes*", "no;yes", "COMPLETED"),
        ("ok!=", "east;;west", "COMPLETED"),
        ("ok!=", ";;", "SKIPPED"),
        ("ok=yes", "yes;no", "FAILED"),
        ("ok!=no", "yes;no", "FAILED"),
        ("ok!=test*", "test1;east", "SKIPPED"),
        ("ok!=test*", "east;test1", "FAILED"),
        ("ok!=*test*", "test1;east", "SKIPPED"),
        ("ok!=*test*", "east;test1", "SKIPPED"),
    ];
    for (number, (condition, list, status)) in cases.into_iter().enumerate() {
        let id = format!("m{number}");
        p.map(&id).step("a", "NOOP").runif(condition);
        p.run(&id, &id, &format!("ok={list}"));
        assert_eq!(p.nodes(&id, "status"), [status], "{condition} of {list}");
    }
    assert_eq!(p.event("m7", "status"), "FAILED");
    assert_mentions(&p.event("m7", "message"), &["ok!=no", "'yes' but not for 'no'", "split"]);
}

fn a_range_is_matched_as_the_list_of_its_values(p: &Project) {
    p.serve();
    let (small, huge) = (&["1..5", "1;2;3;4;5"][..], &["1..1000000000"][..]);
    let cases = [
        ("n!=3", small, "FAILED"),
        ("n=3", small, "FAILED"),
        ("n!=7", small, "COMPLETED"),
        ("n=?", small, "COMPLETED"),
        ("n=*3*", small, "COMPLETED"),
        ("n=03", &["03..03", "03"], "COMPLETED"),
        ("n!=", &["1..0", ""], "SKIPPED"),
        ("n=1..5", &["1..5"], "COMPLETED"),
        ("n=*..*", &["1..5", "5..1"], "COMPLETED"),
        ("n!=0", huge, "COMPLETED"),
        ("n=*3*", huge, "COMPLETED"),
        ("n=test*", huge, "SKIPPED"),
        ("n!=999999999", huge, "FAILED"),
        ("n=*99999", huge, "FAILED"),
    ];
    for (number, (condition, values, status)) in cases.into_iter().enumerate() {
        let map = format!("m{number}");
        p.map(&map).step("a", "NOOP").runif(condition);
        for (spelling, value) in values.iter().enumerate() {
            let id = format!("{map}-{spelling}");
            p.run(&id, &map, &format!("n={value}"));
            assert_eq!(p.nodes(&id, "status"), [status], "{condition} of {value}");
        }
    }
    assert_eq!(p.event("m0-0", "message"), p.event("m0-1", "message"));
    assert_mentions(&p.event("m12-0", "message"), &["'1' but not for '999999999'"]);
    assert_mentions(&p.event("m13-0", "message"), &["more than 10000 values", "split the step"]);
}

fn a_refusal_after_a_change_of_runif_names_the_value(p: &Project) {
    let map = p.map("m");
    let step = map.step("a", "WORK");
    step.splitby("item").runif("item!=test").set("maxparallel = 1");
    p.fail("e/a:east");
    p.serve();
    assert_eq!(p.run("e", "m", "item=east;test;west"), "FAILED");
    p.mend("e/a:east");
    let restart_with = |runif: &str| {
        p.sql(&format!("UPDATE bt_treenodemaprela SET runif = '{runif}'"));
        p.obey("e", "REFRESH", "");
        p.order("e", "RESTART", "", "")
    };

    assert_mentions(&restart_with("item!=west"), &["without the value 'test'", "item!=west"]);
    assert_mentions(&restart_with(""), &["without the value 'test'", "the target 'a'"]);
    assert_mentions(&restart_with("item=east"), &["no longer holds", "SKIP a[west]"]);
    p.obey("e", "SKIP", "a[west]");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a:east", "e/a:east"]);
}

fn values_that_were_left_out_stay_out_after_a_restart(p: &Project) {
    let map = p.map("m");
    let step = map.step("a", "WORK");
    step.splitby("item").runif("item!=test").set("maxparallel = 1");
    p.fail("e/a:east");
    p.serve();
    assert_eq!(p.run("e", "m", "item=east;test;west"), "FAILED");
    p.mend("e/a:east");

    assert_mentions(&p.order("e", "RESTART", "a[test]", ""), &["no split value 'test'"]);
    assert_mentions(&p.order("e", "RESTART", "", "item=east;north"), &["split already"]);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a:east", "e/a:east", "e/a:west"]);
}
