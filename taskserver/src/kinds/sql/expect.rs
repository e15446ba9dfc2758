//! A `sql` task's `expect`: rules about the rows of its last statement.

use rowcall_common::Params;
use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::text::quoted;
use rowcall_datasource::OutputCheck;
use rowcall_expression::Expression;
use rowcall_record::{Kind, Origin, Record, Result, Shape, Value, fail, is_number};

#[derive(Debug)]
pub(super) struct ExpectedOutputs(Vec<Expression>);

impl ExpectedOutputs {
    pub fn new(rules: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            let rule = Expression::parse_with_aggregates(text)?;
            if rule.has_aggregates() && rule.fields().any(|it| !it.is_aggregated) {
                fail!("{} names columns both inside and outside its aggregates", quoted(text));
            }
            Ok(rule)
        };
        rules.iter().map(parse).collect::<Result<_>>().map(Self)
    }
}

/// Outputs are text. One that is spelt as a number compares as one, so that 9 is below 10.
fn typed(text: &str) -> Value<'_> {
    match text {
        "" => Value::NULL,
        _ if is_number(text) => Value::new(Kind::Number, text),
        _ => text.into(),
    }
}

fn check(rule: &Expression, params: &Params, outputs: &Params, rows: usize) -> Result<()> {
    let mut evaluator = rule.evaluator(params)?;
    let (mut record, names) = (Record::new(), outputs.iter().map(|(name, _)| name.to_string()));
    record.shape = Shape::new(names.collect(), Origin::default());
    if rows == 0 && !outputs.is_empty() {
        rule.fields().try_for_each(|it| record.shape.optional(&it.to_string()).map(drop))?;
    }
    // The value of a single row may hold the separator.
    let mut lists: Vec<_> = outputs.iter().map(|(_, it)| it.splitn(rows, LIST_SEPARATOR)).collect();
    for row in 1..=rows {
        record.row.clear();
        lists.iter_mut().for_each(|it| record.row.push(typed(it.next().unwrap_or_default())));
        let checked = match rule.has_aggregates() {
            true => evaluator.feed(&record),
            false => evaluator.require(&record),
        };
        checked.map_err(|fault| if rows > 1 { fault.at(format!("row {row}")) } else { fault })?;
    }
    match (rule.has_aggregates(), rows) {
        (true, _) => evaluator.require(&record),
        (false, 0) => fail!("the last statement gave no row for {}", quoted(&rule.to_string())),
        (false, _) => Ok(()),
    }
}

impl OutputCheck for ExpectedOutputs {
    fn check(&self, params: &Params, outputs: &Params, rows: usize) -> Result<(), String> {
        let faults = self.0.iter().filter_map(|rule| check(rule, params, outputs, rows).err());
        let faults: Vec<_> = faults.map(|it| it.to_string()).collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}
