//! The paths of an `xml` reader, which are a small part of XPath.

use std::fmt;

use rowcall_common::text::quoted;
use rowcall_record::{Fault, Result, fail};

use crate::formats::markup::local_name;

/// Which children of an element a path goes to.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Step {
    pub name: String,
    /// An attribute and its value, as in `[@type='home']`.
    pub attribute: Option<(String, String)>,
    /// Which of the children that match so far, from 1, as in `[2]`.
    pub place: Option<u64>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if let Some((name, value)) = &self.attribute {
            write!(f, "[@{name}='{value}']")?;
        }
        self.place.map_or(Ok(()), |place| write!(f, "[{place}]"))
    }
}

/// Where a field's value is.
#[derive(Clone)]
pub(super) struct FieldPath {
    /// How many steps of the record's path lead to the element at which this one starts.
    pub depth: usize,
    pub steps: Vec<Step>,
    pub attribute: Option<String>,
}

fn malformed(path: &str) -> Fault {
    Fault::fatal(format!(
        "{} is not a path such as Dtls/Amt, Amt/@Ccy, ../Id, Line[2] or Id[@type='iban']; \
         it must name each element on the way",
        quoted(path)
    ))
}

/// Splits at the slashes that are not in quotes.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    let mut quote = None;
    path.split(move |it| {
        match quote {
            None if it == '\'' || it == '"' => quote = Some(it),
            Some(open) if it == open => quote = None,
            _ => {}
        }
        it == '/' && quote.is_none()
    })
}

fn name(text: &str) -> Option<String> {
    let name = local_name(text.trim());
    let is_name = name.starts_with(|it: char| it.is_alphabetic() || it == '_')
        && name.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it) || !it.is_ascii());
    is_name.then(|| name.to_owned())
}

fn step(text: &str) -> Option<Step> {
    let (element, mut rest) = text.split_at(text.find('[').unwrap_or(text.len()));
    let mut step = Step { name: name(element)?, attribute: None, place: None };
    if let Some(test) = rest.strip_prefix("[@") {
        let (attribute, value) = test.split_once('=')?;
        let value = value.trim_start();
        let quote = value.chars().next().filter(|it| "'\"".contains(*it))?;
        let (value, behind) = value[1..].split_once(quote)?;
        step.attribute = Some((name(attribute)?, value.to_owned()));
        rest = behind.trim_start().strip_prefix(']')?;
    }
    if !rest.is_empty() {
        let place = rest.strip_prefix('[')?.strip_suffix(']')?.trim().parse().ok();
        step.place = Some(place.filter(|it| *it > 0)?);
    }
    Some(step)
}

/// Parses the path of the records, which starts with the root element.
pub(super) fn record_path(path: &str) -> Result<Vec<Step>> {
    let steps = parts(path.strip_prefix('/').unwrap_or(path)).map(step);
    steps.collect::<Option<_>>().ok_or_else(|| {
        Fault::fatal(format!(
            "record must name each element from the root to the record, as in \"orders/order\", \
             which {} does not",
            quoted(path)
        ))
    })
}

impl FieldPath {
    /// Parses a path that starts at the record or, with a slash, at the root.
    pub fn new(path: &str, record: &[Step]) -> Result<Self> {
        let from_root = path.strip_prefix('/');
        let mut parts: Vec<_> = parts(from_root.unwrap_or(path)).filter(|it| *it != ".").collect();
        let attribute = parts.pop_if(|last| last.starts_with('@'));
        let attribute = attribute.map(|it| name(&it[1..]).ok_or_else(|| malformed(path)));
        let ups = parts.iter().take_while(|it| **it == ".." && from_root.is_none()).count();
        let steps = parts[ups..].iter().map(|it| step(it).ok_or_else(|| malformed(path)));
        let mut steps: Vec<_> = steps.collect::<Result<_>>()?;
        let mut depth = record.len().saturating_sub(ups);
        if from_root.is_some() {
            // It means the record's own ancestors, as far as it names them.
            let is_same = |(own, other): &(&Step, &Step)| {
                own == other || **own == Step { attribute: None, place: None, ..(*other).clone() }
            };
            depth = steps.iter().zip(record).take_while(is_same).count();
            steps.drain(..depth);
        }
        if depth == 0 {
            fail!("{} leads out of the root element, {}", quoted(path), record[0].name);
        }
        Ok(Self { depth, steps, attribute: attribute.transpose()? })
    }
}
