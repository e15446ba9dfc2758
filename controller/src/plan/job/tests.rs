//! Faulty documents, and a seeded fuzzer for the compiler and the parsers of values.
//!
//! `ROWCALL_FUZZ_SECONDS=600` has each fuzzing test go on for that long, from `ROWCALL_SEED`.

use std::time::{Duration, Instant};

use fastrand::Rng;
use rowcall_common::definitions::{Definitions, MapRow};

use super::expression::{self, Variable};
use super::*;
use crate::plan::{self, Plan};

const HEAD: &str = "<job id='j' xmlns='https://jakarta.ee/xml/ns/jakartaee' version='2.0'";

const JSL: &str = r##"<?xml version="1.0"?><job id="j" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0" restartable="true">
<properties><property name="a" value="#{jobParameters['a']}?:#{systemProperties['b']}x;"/><property name="password" value="s"/></properties>
<listeners><listener ref="l"/></listeners><!-- a comment -->
<step id="s" next="d" start-limit="2"><chunk item-count="#{jobProperties['a']}" checkpoint-policy="custom" skip-limit="1">
<reader ref="r"/><processor ref="p"/><writer ref="w"/><checkpoint-algorithm ref="c"/>
<skippable-exception-classes><include class="A"/><exclude class="B"/></skippable-exception-classes></chunk>
<partition><plan partitions="2" threads="1"><properties partition="1"><property name="k" value="v"/></properties></plan><collector ref="c"/></partition></step>
<decision id="d" ref="d"><next on="a*" to="x"/><stop on="?" restart="s" exit-status="e"/></decision>
<split id="x"><flow id="f"><step id="t"><batchlet ref="b"/><partition><mapper ref="m"/></partition></step><fail on="*"/></flow></split></job>"##;

const XJCL: &str = r#"<job name="${n}"><substitution-props><prop name="n" value="x"/><prop name="x" value="${n}1"/><prop name="p" value="s"/></substitution-props>
<checkpoint-algorithm name="c"><classname>timebased</classname><props><prop name="interval" value="1"/></props></checkpoint-algorithm>
<results-algorithms><results-algorithm name="s"><classname>jobsum</classname></results-algorithm></results-algorithms>
<job-step name="a"><exec executable="e"><arg line="${${n}}"/></exec><results-ref name="s"/>
<run instances="multiple"><props><prop name="com.ibm.websphere.batch.parallel.parameterizer" value="BuiltInParameterizer"/>
<prop name="com.ibm.wsspi.batch.parallel.jobs" value="2"/><prop name="com.ibm.wsspi.batch.parallel.prop.k.1" value="v"/></props></run></job-step>
<job-step name="b"><jndi-name>ejb/GenericXDBatchStep</jndi-name><checkpoint-algorithm-ref name="c"/>
<step-scheduling condition="OR"><returncode-expression step="a" operator="le" value="4"/></step-scheduling><batch-data-streams>
<bds><logical-name>inputStream</logical-name><impl-class>R</impl-class><props><prop name="pswd" value="${p}"/></props></bds>
<bds><logical-name>outputStream</logical-name><impl-class>W</impl-class><props><prop name="com.ibm.batch.bds.skip.count" value="1"/></props></bds>
</batch-data-streams></job-step></job>"#;

const EXPRESSIONS: [&str; 2] =
    ["a#{jobParameters['x']}?:#{jobProperties['y']}?:z;;#{partitionPlan['']}", "${a}.${${b}}$}"];
const PARAMETERS: [&str; 2] =
    [r#"a=1, note="x,""y""",名=值;2"#, r#"{"a": [1, "b"], "c": null, "d": 1.50}"#];

const TOKENS: [&str; 28] = [
    "<",
    ">",
    "/>",
    "</",
    "\"",
    "'",
    "=",
    "&",
    "&#10;",
    "&#x3b;",
    "<!--",
    "-->",
    "<![CDATA[",
    "\n",
    "#{",
    "${",
    "}",
    "']}",
    "?:",
    ";",
    ",",
    "中",
    "0",
    "-1",
    "99999999999999999999",
    ":end",
    "\\",
    " ",
];

fn errors(text: &str) -> String {
    let errors = Job::read(text).unwrap_err();
    errors.iter().map(XmlError::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_fault_has_its_line_and_cause() {
    let deep = format!("{HEAD}>{}", "\n<flow id='f'>".repeat(100_000));
    let wide = format!("{HEAD} {}/>", (0..100).map(|it| format!("a{it}='' ")).collect::<String>());
    let steps = (0..1001).map(|it| format!("\n<step id='s{it}'><batchlet ref='b'/></step>"));
    for (text, expected) in [
        (String::new(), "line 1: the XML is malformed"),
        (format!("{HEAD}>\n<step>\n</job>"), "line 3: the XML is malformed"),
        (format!("{HEAD}>\n\n"), "line 2: the XML is malformed"),
        (
            format!("\n<!DOCTYPE job [<!ENTITY e SYSTEM 'file'>]>{HEAD}/>"),
            "line 2: a DTD or an entity is refused",
        ),
        (format!("{HEAD}>\n&e;</job>"), "line 2: the XML is malformed"),
        (deep, "line 51: there are more levels of elements than the limit of 50"),
        (wide, "line 1: there are more attributes than the limit"),
        (
            format!("{HEAD}>{}</job>", " ".repeat(3 << 20)),
            "line 1: the document is over the limit of 2 MiB",
        ),
        (
            format!("{HEAD}>{}</job>", steps.collect::<String>()),
            "line 1002: a job may have 1000 steps",
        ),
        ("<beans/>".to_owned(), "the root element is <beans>"),
        ("<job id='j' version='1.0'/>".to_owned(), "has no namespace"),
        (
            JSL.replace("<reader ref=\"r\"/>", "<v:reader xmlns:v='urn:v'/>"),
            "line 5: <chunk> has no element '{urn:v}reader'; vendors'",
        ),
        (
            JSL.replace("<batchlet ref=\"b\"/>", "<batchlet ref='b'><script/></batchlet>"),
            "line 9: <batchlet> has no element 'script'; it is a JBeret",
        ),
        (
            JSL.replace("start-limit=\"2\"", "start-limit='many'"),
            "line 4: start-limit must be a whole number",
        ),
        (
            JSL.replace("partition=\"1\"", "partition='2'"),
            "line 7: partition must be a whole number from 0 to 1",
        ),
        (
            JSL.replace("restart=\"s\"", "restart='t'"),
            "line 8: there is no element 't' directly in the job",
        ),
        (JSL.replace("ref=\"l\"", "ref=''"), "line 3: <listener> must name an artifact"),
        (XJCL.replace("name=\"c\"/>", "name='d'/>"), "line 7: the job has no algorithm 'd'"),
        (XJCL.replace(">jobsum<", ">Mine<"), "line 3: a results algorithm must be jobsum"),
        (
            XJCL.replace(">outputStream<", ">out<"),
            "line 7: this step needs a <bds> with the logical-name outputStream",
        ),
        (XJCL.replace("${${n}}", "${n"), "line 4: a ${ has no closing }"),
        (
            XJCL.replace("name=\"a\"", "name='${a}'"),
            "line 4: a name is fixed when the job is applied",
        ),
    ] {
        assert!(errors(&text).contains(expected), "{expected}: {}", errors(&text));
    }
}

#[test]
fn substitution_that_doubles_itself_is_cut_short() {
    let double =
        "<property name='a' value=\"#{jobProperties['a']}#{jobProperties['a']}x\"/>".repeat(60);
    let job = Job::read(&format!(
        "{HEAD}><properties>{double}</properties><step id='s'><batchlet ref='b'/></step></job>"
    ));
    let error =
        Resolver::new(&job.unwrap(), super::Rules::CURRENT, "e", &Params::new()).err().unwrap();
    assert!(error.cause.contains("more than the limit"), "{error}");
    let defaults: String = (0..40)
        .map(|it| format!("<prop name='v{it}' value='${{v{0}}}${{v{0}}}'/>", it + 1))
        .collect();
    let document = XJCL.replace(
        "<substitution-props>",
        &format!("<substitution-props>{defaults}<prop name='v40' value=''/>"),
    );
    assert!(errors(&document).contains("over 1000 substitutions"));
}

#[test]
fn passwords_are_blanked_wherever_they_are_written() {
    for (written, redacted) in [
        ("<p name='pswd' value='a\nb'/>", "<p name='pswd' value=\"\"\n/>"),
        ("<p value='&lt;' name='db.Password'/>", "<p value=\"\" name='db.Password'/>"),
        ("<p name='url' value='jdbc:x://h/d?password=a'/>", "<p name='url' value=\"\"/>"),
        ("<p name='url' value='jdbc:oracle:thin:u/a@h'/>", "<p name='url' value=\"\"/>"),
        ("<p name='pwd' value=\"#{jobParameters['p']}?:a;\"/>", "<p name='pwd' value=\"\"/>"),
        (
            "<p name='v' value='a'/><p name='pswd' value='${v}'/>",
            "<p name='v' value=\"\"/><p name='pswd' value='${v}'/>",
        ),
        ("<p name='user.password' value='true'/>", "<p name='user.password' value=\"\"/>"),
        ("<p name='db.usePassword' value='true'/>", ""),
        ("<p name='to' value='a@b'/><p name='url' value='http://h:1/a@b'/>", ""),
    ] {
        let expected = if redacted.is_empty() { written } else { redacted };
        assert_eq!(Redacted::new(&format!("<j>{written}</j>")).text, format!("<j>{expected}</j>"));
    }
}

#[test]
fn the_deepest_job_can_be_stored_and_read_again() {
    let flows = limits::JOB_DEPTH - 4;
    let open: String = (0..flows).map(|it| format!("<flow id='f{it}'>")).collect();
    let step = "<step id='s'><batchlet ref='b'><properties><property name='a' value='b'/></properties></batchlet></step>";
    let document = format!("{HEAD}>{open}{step}{}</job>", "</flow>".repeat(flows)).into();
    let row = MapRow { nodemapid: "j".into(), kind: "2".into(), document, ..MapRow::default() };
    let plan =
        plan::compile(&Definitions { maps: vec![row], ..Definitions::default() }, "j").unwrap();
    assert_eq!(Plan::from_document(&plan.document()).unwrap().id, plan.id);
}

/// Changes a few places: bytes, tokens, whole tags or whole values.
fn mutate(random: &mut Rng, text: &str, corpus: &[String]) -> String {
    let mut text = text.to_owned();
    for _ in 0..random.usize(1..4) {
        let delimiters =
            [None, Some(('<', '>')), Some(('"', '"')), Some(('\n', '\n'))][random.usize(..4)];
        let other = &corpus[random.usize(..corpus.len())];
        let mut span = |text: &str| {
            let from = text.floor_char_boundary(random.usize(..=text.len()));
            let marked = delimiters.and_then(|(open, close)| {
                let start = from + text[from..].find(open)?;
                let inner = usize::from(open == '"');
                Some(start + inner..start + 2 + text[start + 1..].find(close)? - inner)
            });
            marked.unwrap_or_else(|| from..text.ceil_char_boundary(from + random.usize(..8)))
        };
        let (place, piece) = (span(&text), &other[span(other)]);
        match random.u8(..5) {
            0 => text.replace_range(place, ""),
            1 => text.replace_range(place, piece),
            2 => text.insert_str(place.start, piece),
            3 => text.replace_range(place, TOKENS[random.usize(..TOKENS.len())]),
            _ => text.insert_str(place.start, &piece.repeat(random.usize(2..100))),
        }
    }
    text
}

/// Inputs that `accepts` join the corpus, so that later ones stray further from the seeds.
fn fuzz(seeds: &[&str], rounds: u32, accepts: impl Fn(&str) -> bool + std::panic::RefUnwindSafe) {
    const CORPUS: usize = 500;
    const KEPT_BYTES: usize = 8000;
    let number = |name| std::env::var(name).map_or(0, |it| it.parse().unwrap());
    let (mut random, start) = (Rng::with_seed(number("ROWCALL_SEED")), Instant::now());
    let duration = Duration::from_secs(number("ROWCALL_FUZZ_SECONDS"));
    let mut corpus: Vec<_> = seeds.iter().map(|it| (*it).to_owned()).collect();
    assert!(seeds.iter().all(|seed| accepts(seed)));
    let (mut tried, mut accepted) = (0, 0);
    while tried < rounds || start.elapsed() < duration {
        let index = random.usize(..corpus.len());
        let input = mutate(&mut random, &corpus[index], &corpus);
        let verdict = std::panic::catch_unwind(|| accepts(&input));
        tried += 1;
        if verdict.unwrap_or_else(|_| panic!("the input was {input:?}")) && input.len() < KEPT_BYTES
        {
            accepted += 1;
            corpus.push(input);
            if corpus.len() > CORPUS {
                corpus.swap_remove(random.usize(seeds.len()..CORPUS));
            }
        }
    }
    println!("{tried} inputs, of which {accepted} were accepted");
    assert!(accepted > 0);
}

#[test]
fn fuzzed_documents_give_a_plan_or_faults_with_lines() {
    fuzz(&[JSL, XJCL], 3000, |text| {
        let job = match Job::read(text) {
            Ok(job) => job,
            Err(errors) => {
                let lines = 1..=text.matches('\n').count() as u32 + 1;
                assert!(
                    !errors.is_empty() && errors.iter().all(|error| lines.contains(&error.line))
                );
                return false;
            }
        };
        let (kind, document) = (job.map_type().column(), Redacted::new(text).text.into());
        let row = MapRow { nodemapid: job.id().into(), kind, document, ..MapRow::default() };
        let plan =
            plan::compile(&Definitions { maps: vec![row], ..Definitions::default() }, job.id())
                .unwrap();
        assert_eq!(plan.root().job.as_deref(), Some(&job));
        assert_eq!(Plan::from_document(&plan.document()).unwrap(), plan);
        for (position, relation) in (0..).zip(&plan.root().relations) {
            assert_eq!(plan.root().position(&relation.key), Some(position));
            assert_eq!(path::parse(&relation.key).map(|steps| steps.len()), Some(1));
        }
        let params = "a=1,n=x".parse().unwrap();
        drop((job.notes(), job.summary(), needs([&job]), job.check_params(&params)));
        if let Ok(values) = Resolver::new(&job, super::Rules::CURRENT, "e", &params) {
            job.steps().for_each(|step| drop((values.step_spec(step), values.partitioning(step))));
        }
        true
    });
}

#[test]
fn fuzzed_expressions_keep_values_and_plain_text_as_they_are() {
    const VALUE: &str = "\u{1}#{jobParameters['x']}${x};}\u{2}";
    fuzz(&EXPRESSIONS, 5000, |text| {
        let jsl = expression::jsl(text, &|_, name| {
            Ok(if name.len() % 2 == 1 { VALUE } else { "" }.into())
        });
        let xjcl = expression::xjcl(text, &|name| match name.len() % 4 {
            0 => None,
            2 if name.is_ascii() && !name.contains(char::is_control) => {
                Some(Variable::Default(format!("${{{}}}", &name[1..]).into()))
            }
            _ => Some(Variable::Given(VALUE.into())),
        });
        for (filled, opening) in [(jsl.as_ref().ok(), "#{"), (xjcl.as_ref().ok(), "${")] {
            assert!(text.contains(opening) || filled.is_some_and(|filled| filled == text));
            assert!(
                filled.is_none_or(|it| it.matches('\u{1}').count() == it.matches(VALUE).count())
            );
        }
        jsl.is_ok()
    });
}

#[test]
fn fuzzed_parameters_are_refused_or_survive_being_written() {
    fuzz(&PARAMETERS, 5000, |text| {
        let Ok(params) = text.parse::<Params>() else { return false };
        assert_eq!(params.to_string().parse(), Ok(params.clone()));
        assert_eq!(params.to_json().parse(), Ok(params));
        true
    });
}
