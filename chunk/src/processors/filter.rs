//! The processor that keeps the records for which a comparison holds.

use std::cmp::Ordering;

use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_record::convert::{Author, Conventions, Notation, Number, classified, convert};
use rowcall_record::names::is_alike;
use rowcall_record::{ColumnType, Kind, Shape, ShapeCache, Value, fail, field_and_value};
use wildmatch::WildMatch;

use crate::{Fault, Position, Processor, Record, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Compare(&'static [Ordering]),
    Like(bool),
    Empty(bool),
}

/// Of two operators that begin alike, the longer comes first.
const OPERATORS: &[(&str, Operator)] = {
    use Operator::{Compare, Empty, Like};
    use Ordering::{Equal, Greater, Less};
    &[
        ("!=", Compare(&[Less, Greater])),
        ("<>", Compare(&[Less, Greater])),
        ("<=", Compare(&[Less, Equal])),
        (">=", Compare(&[Greater, Equal])),
        ("==", Compare(&[Equal])),
        ("=", Compare(&[Equal])),
        ("<", Compare(&[Less])),
        (">", Compare(&[Greater])),
        (" not like ", Like(false)),
        (" like ", Like(true)),
        (" is not empty", Empty(false)),
        (" is empty", Empty(true)),
    ]
};

/// A comparison as it is written, such as `amount >= {minimum}`.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    field: String,
    operator: Operator,
    /// Whether the operand stands in quotes, and so is compared as text with a text field.
    is_text: bool,
    /// The words of an operand without quotes, which may be meant as the names of fields.
    bare_words: Vec<String>,
}

impl Comparison {
    /// Returns the comparison and its operand.
    pub fn parse(text: &str) -> Result<(Self, &str), String> {
        let lower = text.to_ascii_lowercase();
        let found = OPERATORS
            .iter()
            .filter_map(|(symbol, it)| Some((lower.find(symbol)?, symbol.len(), *it)));
        let usage = || {
            let symbols: Vec<_> = OPERATORS.iter().map(|(symbol, _)| symbol.trim()).collect();
            format!(
                "{} must be one field, one of {}, and one value; \
                 for two conditions write two filters, and quote a value that has blanks",
                quoted(text),
                symbols.join(", ")
            )
        };
        let (at, length, operator) = found.min_by_key(|(at, ..)| *at).ok_or_else(usage)?;
        let (field, operand) = (text[..at].trim(), text[at + length..].trim());
        let inside = |symbol| {
            operand.strip_prefix(symbol)?.strip_suffix(symbol).filter(|it| !it.contains(symbol))
        };
        let in_quotes = inside('\'').or(inside('"'));
        // Only a time has a blank in it. Words such as `and` must not pass for part of a value.
        let wordy = operand.contains(' ') && operand.contains(|it: char| it.is_alphabetic());
        if field.is_empty()
            || operand.is_empty() != matches!(operator, Operator::Empty(_))
            || in_quotes.is_none() && wordy
        {
            return Err(usage());
        }
        if operand.eq_ignore_ascii_case("null") {
            return Err(format!(
                "{} would look for the text {operand}; write `is empty` or `is not empty`, or put \
                 the text in quotes",
                quoted(text)
            ));
        }
        let is_pattern = matches!(operator, Operator::Like(_)) && operand.contains(['*', '?']);
        let (field, is_text) = (field.to_owned(), in_quotes.is_some());
        let bare_words = if is_text || is_pattern { Vec::new() } else { words(operand) };
        let (comparison, operand) =
            (Self { field, operator, is_text, bare_words }, in_quotes.unwrap_or(operand));
        if Template::new(operand).first_name().is_none() {
            comparison.check_operand(operand)?;
        }
        Ok((comparison, operand))
    }

    /// Refuses an operand that was most likely meant as SQL's pattern, or as a list.
    fn check_operand(&self, operand: &str) -> Result<(), String> {
        let cause = match self.operator {
            Operator::Like(_) if operand.contains('%') && !operand.contains(['*', '?']) => {
                "has a %, which is no wildcard here; write * for any text and ? for one character"
            }
            Operator::Compare(_) if operand.contains(';') && !self.is_text => {
                "is a list, and a filter compares with one value; if it is one text, put it in quotes"
            }
            _ => return Ok(()),
        };
        Err(format!("the filter's value {} {cause}", quoted(operand)))
    }

    /// The index of its field. Fails if the operand names a field too, since it is never that
    /// field's value.
    fn field_in(&self, shape: &Shape) -> Result<Option<usize>> {
        let mut names = shape.names.iter().chain(shape.possible.iter().flat_map(|it| it.iter()));
        if let Some(name) = names.find(|name| self.bare_words.iter().any(|it| is_alike(it, name))) {
            fail!(
                "the filter's value names the field {}, and a filter cannot compare two fields; \
                 if it is meant as text, put it in quotes",
                quoted(name)
            );
        }
        shape.optional(&self.field)
    }
}

/// The operand and each word in it, as in `limit*2`. A parameter is always a value.
fn words(operand: &str) -> Vec<String> {
    let (template, is_sign) =
        (Template::new(operand), |it: char| !it.is_alphanumeric() && it != '_');
    let whole = template.first_name().is_none().then_some(operand);
    let words = whole.into_iter().chain(template.texts().flat_map(|it| it.split(is_sign)));
    let is_name =
        |word: &&str| word.contains(char::is_alphabetic) && !matches!(*word, "true" | "false");
    words.filter(is_name).map(str::to_owned).collect()
}

pub(crate) struct Filter {
    comparison: Comparison,
    operand: String,
    /// For each kind of value that the field has had: the type that both sides are converted to,
    /// and the operand as that type.
    typed: Vec<(Kind, (ColumnType, String))>,
    pattern: WildMatch,
    index: ShapeCache<Option<usize>>,
    converted: String,
    /// The kind that the last value was converted to, if it was compared.
    read_as: Option<Kind>,
    conventions: Conventions,
}

impl Filter {
    pub fn new(comparison: Comparison, operand: &str) -> Self {
        let (pattern, (typed, index, converted)) = (WildMatch::new(operand), Default::default());
        let (operand, read_as, conventions) = (operand.to_owned(), None, Conventions::default());
        Self { comparison, operand, typed, pattern, index, converted, read_as, conventions }
    }

    /// Converts the operand to the field's type. For a text field, its own spelling decides the type.
    fn operand_for(
        &self,
        kind: Kind,
        is_equality: bool,
        notation: &Notation,
    ) -> Result<(ColumnType, String)> {
        let (operand, is_quoted) = (self.operand.as_str(), self.comparison.is_text);
        let digits = operand.trim_start_matches(['-', '+']).as_bytes();
        let is_code = matches!(digits, [b'0', rest @ ..] if !rest.is_empty() && rest.iter().all(u8::is_ascii_digit));
        let has_zone =
            operand.split_once(':').is_some_and(|it| it.1.contains(['+', '-', 'Z', 'z', 'U', 'G']));
        let moment = if has_zone { ColumnType::Instant(9) } else { ColumnType::Timestamp(9) };
        let (types, sort): (&[_], _) = match kind {
            Kind::Number | Kind::Bool => {
                (&[ColumnType::NUMBER, ColumnType::Bool, moment], "number")
            }
            Kind::Date | Kind::Timestamp | Kind::Instant => (&[moment], "date"),
            Kind::Time => (&[ColumnType::Time(9)], "time of day"),
            _ if is_quoted => (&[ColumnType::Other], "text"),
            _ if is_code => (&[], "number, with its leading zero"),
            _ if matches!(operand, "true" | "false") => (&[ColumnType::Bool], "boolean"),
            _ => (&[ColumnType::NUMBER, moment, ColumnType::Time(9)], "number or time"),
        };
        let is_typed = !matches!(kind, Kind::Text | Kind::Json | Kind::Bytes);
        let advice = if is_typed { "" } else { "; to compare as text, put it in quotes" };
        let (notation, named) = (notation.of(Author::Definition), quoted(operand));
        for as_type in types.iter().copied() {
            let mut text = String::new();
            match convert(operand.into(), as_type, &notation, &mut text) {
                Ok(Kind::Null) | Err(Fault::Bad(_)) => {}
                Ok(_) => return Ok((as_type, text)),
                Err(doubt) => fail!("the filter's value {named}: {doubt}{advice}"),
            }
        }
        if !is_equality || is_typed && !is_quoted {
            fail!("the filter's value {named} is no {sort}{advice}");
        }
        Ok((ColumnType::Other, operand.to_owned()))
    }

    fn holds(&mut self, value: Value<'_>, notation: &Notation) -> Result<bool> {
        let orders = match self.comparison.operator {
            Operator::Empty(wanted) => return Ok(value.text.is_empty() == wanted),
            Operator::Like(wanted) => return Ok(self.pattern.matches(value.text) == wanted),
            Operator::Compare(orders) => orders,
        };
        let differs = orders == [Ordering::Less, Ordering::Greater];
        if value.is_null() {
            return Ok(differs);
        }
        let known = self.typed.iter().position(|(kind, _)| *kind == value.kind);
        let index = known.unwrap_or(self.typed.len());
        if known.is_none() {
            let is_equality = differs || orders == [Ordering::Equal];
            self.typed.push((value.kind, self.operand_for(value.kind, is_equality, notation)?));
        }
        let (as_type, operand) = &self.typed[index].1;
        self.converted.clear();
        let mut converted = convert(value, *as_type, notation, &mut self.converted);
        // A filter stores nothing, and `5.97E+24` may be on its way to a floating-point column.
        if matches!(converted, Err(Fault::Fatal(_))) && value.text.contains("E+") {
            let exact = Notation { exact_exponents: true, ..notation.clone() };
            converted = convert(value, *as_type, &exact, &mut self.converted);
        }
        self.read_as = converted.as_ref().ok().copied();
        let order = match converted {
            Ok(Kind::Null) => return Ok(differs),
            Ok(_) if *as_type == ColumnType::NUMBER => {
                Number::compare(&self.converted, operand).unwrap_or(Ordering::Equal)
            }
            // The `Z` would sort after a fraction of a second.
            Ok(Kind::Instant) => {
                self.converted.trim_end_matches('Z').cmp(operand.trim_end_matches('Z'))
            }
            Ok(_) => self.converted.cmp(operand),
            Err(fault) => {
                let label = field_and_value(&self.comparison.field, value.text);
                let fault = match fault.at(label) {
                    Fault::Bad(cause) => Fault::bad(format!(
                        "{cause}; to compare as text, put the filter's value in quotes"
                    )),
                    fault => fault,
                };
                return Err(classified(fault, value, *as_type, notation));
            }
        };
        Ok(orders.contains(&order))
    }
}

impl Processor for Filter {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let Record { shape, row, .. } = &*record;
        let index = *self.index.get(shape, |shape| self.comparison.field_in(shape))?;
        let field = index.unwrap_or(row.len());
        let (value, notation) = (row.get(field), shape.notation(field));
        let holds = self.holds(value, &notation)?;
        if let Some(kind) = self.read_as.take() {
            let agrees = self.conventions.check((shape, field), value, kind, &notation);
            agrees.map_err(|it| it.at(field_and_value(&self.comparison.field, value.text)))?;
        }
        Ok(holds)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.conventions = Conventions::at(at);
        self.comparison.check_operand(&self.operand).map_err(Fault::fatal)
    }

    fn position(&mut self) -> Result<Position> {
        self.conventions.position()
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok(given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(comparison: &str, value: Value<'_>) -> Result<bool> {
        let (comparison, operand) = Comparison::parse(comparison).map_err(Fault::fatal)?;
        Filter::new(comparison, operand).holds(value, &Notation::default())
    }

    #[test]
    fn the_operand_decides_how_values_compare() {
        for (comparison, value, right) in [
            ("a > 9", "10", true),
            ("a > '9'", "10", false),
            ("a <= -1.5", "-1,50", true),
            ("a = 001", "1", false),
            ("a = '1'", "one", false),
            ("a >= +100", "9", false),
            ("a = 13.04.2026", "2026-04-13", true),
            ("a < 10:00", "9:30", true),
            ("a >= 2026-04-13", "13.04.2026", true),
            ("a < 2026-04-13 10:00", "2026-04-13T09:59:59.5", true),
            ("a = true", "Y", true),
            ("Adj Close LIKE 'a*=?'", "abc=d", true),
            ("a is not empty", "", false),
        ] {
            assert_eq!(holds(comparison, value.into()), Ok(right), "{comparison} for {value}");
        }
        assert_eq!(holds("a != 1", Value::NULL), Ok(true));
        assert_eq!(holds("a < 1", Value::NULL), Ok(false));
        assert!(holds("a < 1", "one".into()).is_err_and(|fault| fault.is_bad()));
    }

    #[test]
    fn a_typed_value_decides_what_the_operand_is() {
        let (day, amount) = (Value::new(Kind::Date, "2026-04-13"), Value::new(Kind::Number, "9"));
        assert_eq!(holds("a = 20260413", day), Ok(true));
        assert_eq!(holds("a < '10'", amount), Ok(true));
        assert_eq!(holds("a = 009", amount), Ok(true));
        assert_eq!(holds("a = 'x'", amount), Ok(false));
        for (comparison, value) in [
            ("a >= 10,000", amount),
            ("a = ten", amount),
            ("a = 03/04/2026", day),
            ("a > 1O0", "5".into()),
            ("a > 0100", "5".into()),
        ] {
            assert!(matches!(holds(comparison, value), Err(Fault::Fatal(_))), "{comparison}");
        }
        assert!(holds("a = 120", "12O".into()).is_err_and(|fault| fault.is_bad()));
    }

    #[test]
    fn both_sides_are_in_the_readers_zone() {
        let zone = rowcall_common::Zone::named("Asia/Shanghai").ok();
        let shanghai = Notation { zone, ..Default::default() };
        for comparison in ["a >= 2026-04-13T00:00:00+08:00", "a >= 2026-04-13"] {
            let (comparison, operand) = Comparison::parse(comparison).unwrap();
            let mut filter = Filter::new(comparison, operand);
            for (value, right) in
                [("2026-04-12T20:00+08:00", false), ("2026-04-13 00:00:00.5", true)]
            {
                assert_eq!(filter.holds(value.into(), &shanghai), Ok(right), "{value}");
            }
        }
    }

    #[test]
    fn a_fields_name_is_not_taken_for_text() {
        let keeps = |comparison| {
            let (comparison, operand) = Comparison::parse(comparison).unwrap();
            let mut record = Record::new();
            record.set("account", "account");
            record.set("Credit Limit", "5");
            Filter::new(comparison, operand).process(&mut record)
        };
        for comparison in [
            "account = account",
            "account != ACCOUNT",
            "account like account",
            "account = credit_limit*2",
            "account = upper(account)",
        ] {
            let fault = keeps(comparison).unwrap_err();
            assert!(!fault.is_bad() && fault.to_string().contains("two fields"), "{fault}");
        }
        for comparison in [
            "account = 'account'",
            "account != open",
            "account like account*",
            "account != {account}",
        ] {
            assert_eq!(keeps(comparison), Ok(true), "{comparison}");
        }
    }

    #[test]
    fn sqls_patterns_nulls_and_lists_are_refused() {
        for (comparison, mend) in [
            ("a like x%", "write *"),
            ("a not like 'x%'", "write *"),
            ("a != null", "is not empty"),
            ("a = x;y", "is a list"),
        ] {
            assert!(Comparison::parse(comparison).unwrap_err().contains(mend), "{comparison}");
        }
        for (comparison, value) in [("a like *%", "5%"), ("a = 'null'", "null"), ("a = ';'", ";")] {
            assert_eq!(holds(comparison, value.into()), Ok(true), "{comparison}");
        }
        let (comparison, _) = Comparison::parse("a = {shops}").unwrap();
        assert!(Filter::new(comparison, "x;y").open(None).is_err());
    }

    #[test]
    fn two_conditions_are_not_taken_for_one() {
        for comparison in ["a > 1 and b < 2", "a = 'x' or a = 'y'", "a", "a =", "= 1"] {
            assert!(Comparison::parse(comparison).is_err(), "{comparison}");
        }
    }
}
