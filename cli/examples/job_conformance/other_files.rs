//! What is not counted among the TCK's tests: the verdict on every file, the public xJCL jobs, and
//! two tests that are bound to Java, restated.

use rowcall::Registry;
use rowcall::chunk::Result;
use rowcall::job::Batchlet;
use rowcall_testkit::Project;

use crate::artifacts::adapted;
use crate::job_kit::Ended;
use crate::job_kit::artifacts::{batchlet, probe};
use crate::{Class, Tck, class};

const ECHO_LINES: usize = 2500;

pub fn prepare(p: &Project) {
    p.sql("CREATE TABLE t_grid_output_test (id INT); CREATE TABLE customers (n INT, state VARCHAR(9), mailed INT)");
    p.sql("INSERT INTO customers VALUES (1, '0', 0), (2, '1', 0), (3, '2', 0), (4, '2', 0)");
    p.write(
        "data/input.txt",
        (1..=ECHO_LINES).fold("id\n".to_owned(), |text, id| format!("{text}{id}\n")),
    );
    p.tasks(
        r#"
        [readers]
        "com.ibm.batch.streams.inputstreams.EchoReader" = { kind = "csv", path = "{FILENAME}" }
        "com.ibm.websphere.batch.devframework.datastreams.patterns.TextFileReader" = { kind = "csv", path = "{FILENAME}" }
        "com.ibm.websphere.samples.CustomerJDBCReader" = { kind = "sql", sql = "select n from customers where state = :STATES_LIST", key = "n" }

        [processors."com.ibm.batch.steps.Echo"]
        kind = "pass"
        [processors."mypkg.MyProcessor"]
        kind = "pass"
        [processors."com.ibm.websphere.samples.IdentifyRecipientsStep"]
        kind = "pass"
        [processors."com.ibm.websphere.samples.SendPromotionsStep"]
        kind = "pass"

        [writers."com.ibm.batch.streams.outputstreams.EchoWriter"]
        kind = "table"
        table = "t_grid_output_test"
        [writers."com.ibm.websphere.batch.devframework.datastreams.patterns.TextFileWriter"]
        kind = "csv"
        path = "{FILENAME}"
        [writers."com.ibm.websphere.samples.CustomerPromotionDateWriter"]
        kind = "sql"
        sql = "update customers set mailed = mailed + 1 where n = :n"

        [tasks."com.ibm.websphere.samples.spi.MailerParameterizer"]
        kind = "command"
        shell = 'printf "STATES_LIST=0;1;2\nEXCHANGED_FILENAME=m0.csv;m1.csv;m2.csv\nAD_CAMPAIGN_CODE=x\n" >"$ROWCALL_OUTPUT"'
        "#,
    );
}

#[derive(Debug, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Typed {
    boolean_prop1: bool,
    double_prop1: f64,
    int_prop1: i32,
    long_prop2: Option<i64>,
}

impl Batchlet for Typed {
    fn process(&self) -> Result<Option<String>> {
        Ok(Some(format!(
            "{} {} {} {:?}",
            !self.boolean_prop1,
            self.double_prop1 * 2.0,
            self.int_prop1 + 1,
            self.long_prop2
        )))
    }
}

pub fn register(registry: &mut Registry) {
    registry.batchlet("typed", |typed: Typed, _| Ok(typed));
    batchlet(registry, "com.ibm.websphere.ci.samples.SimpleCIWork", |it| {
        Ok(Some(it.get("calculationTimeInSecs").to_owned()))
    });
    for role in ["TXSynchronization", "SubJobAnalyzer", "SubJobCollector"] {
        probe(registry, &format!("com.ibm.websphere.samples.spi.Mailer{role}"), |it| {
            adapted(&it, "", &[])
        });
    }
}

/// `SOURCES.tsv` has a file's path in its first column, and `valid` or `invalid` in `expected`.
fn check_judges_every_file(t: &Tck<'_>) {
    let list = std::fs::read_to_string(t.folder.join("SOURCES.tsv")).expect("the list of files");
    let rows: Vec<Vec<_>> = list.lines().map(|line| line.split('\t').collect()).collect();
    let expected = rows[0].iter().position(|it| *it == "expected").expect("the column");
    for row in &rows[1..] {
        let file = t.folder.join(row[0]).display().to_string();
        let printed = t.p.rowcall(&["check", &file]).exits(i32::from(row[expected] == "invalid"));
        assert!(row[expected] == "valid" || printed.contains(&format!("{file}:")), "{printed}");
    }
    println!("       {} files are judged as listed", rows.len() - 1);
}

fn xjcl<'a>(t: &'a Tck<'_>, name: &str, parameters: &str) -> Ended<'a> {
    t.rig.start(&t.folder.join(format!("xjcl/{name}.xml")), parameters).end().is("COMPLETED 0")
}

pub fn class() -> Class {
    class! { OtherFiles:
        "check judges every file" => |t| check_judges_every_file(t);
        "a ref is a dotted class name" => |t| t.run("test_artifact_load_classloader", "").is("COMPLETED").noted("did", "did step1");
        "properties have types" => |t| t
            .run("batch_props_non_string", "refName=typed,booleanProp1=true,doubleProp1=1.5,intProp1=7").has("step1", "COMPLETED false 3 8 None");
        "Echo.xml" => |t| {
            xjcl(t, "Echo", "echo.data=data").counted("Step1", [2500, 2500, 0, 3, 0, 0, 0, 0]);
            assert_eq!(t.p.text("SELECT COUNT(*), COUNT(DISTINCT id) FROM t_grid_output_test"), "2500|2500")
        };
        "MyJob.xml" => |t| {
            let ended = xjcl(t, "MyJob", "IN_FILENAME=data/input.txt,OUT_FILENAME=copy");
            assert_eq!(t.p.read(&format!("copy.{}", ended.id.instance)), t.p.read("data/input.txt"))
        };
        "SimpleCIxJCL.xml" => |t| xjcl(t, "SimpleCIxJCL", "calctime=3").has("Step1", "COMPLETED 3");
        "Mailer.xml" => |t| {
            assert_eq!(xjcl(t, "Mailer", "").notes("analyze_status COMPLETED 0").len(), 3);
            assert_eq!((t.p.count("customers WHERE mailed = 1"), t.p.read("m2.csv")), (4, "n\n3\n4\n".to_owned()))
        };
    }
}
