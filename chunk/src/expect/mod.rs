//! A chunk task's `expect`: rules about each whole file, which are checked before any row stays.
//!
//! Files are read twice for that. Any other input is checked as it is loaded, in one transaction.

mod batches;
mod rule;
mod totals;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_expression::Expression;
use rowcall_record::fail;
use tokio_util::sync::CancellationToken;

use self::totals::ControlTotals;
use crate::session::check_not_ended;
use crate::{Position, Reader, Record, Result};

/// The rules, whose syntax has been checked.
#[derive(Clone, Default)]
pub struct Expect(Vec<Expression>);

impl Expect {
    pub fn new(rules: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            let rule = Expression::parse_with_aggregates(text)?;
            if let Some(it) = rule.fields().find(|it| !it.is_aggregated && it.qualifier.is_none()) {
                fail!(
                    "{} names {} outside count, sum, min and max; write a record type before it, \
                     as in trailer.count, or check each record with a validate processor",
                    quoted(text),
                    quoted(&it.name)
                );
            }
            Ok(rule)
        };
        rules.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is anything to check in this reader's input.
    pub(crate) fn applies_to(&self, reader: &dyn Reader) -> bool {
        !self.is_empty() || reader.record_types().is_some_and(|it| it.has_structure())
    }

    /// Opens the reader and reads all its input. Fails unless each file has its headers and trailers,
    /// and meets the rules. Bad records alone do not fail it.
    pub fn check(
        &self,
        reader: &mut dyn Reader,
        params: &Params,
        end: &CancellationToken,
    ) -> Result<()> {
        let mut totals = ControlTotals::new(&self.0, reader, params)?;
        reader.open(None)?;
        let (mut record, mut count) = (Record::new(), 0_u64);
        loop {
            // Asking for the end takes a lock.
            if count % 256 == 0 {
                check_not_ended(end)?;
            }
            count += 1;
            record.row.clear();
            record.raw.clear();
            record.line = count;
            let (record_type, read) = reader.read_any_type(&mut record);
            totals.note(record_type, &record, &read)?;
            match read {
                Ok(false) => return reader.close(),
                Err(fault) if !fault.is_bad() => return Err(fault),
                _ => {}
            }
        }
    }

    /// A reader that has `twin`, a second reader of the same files, checked before it opens.
    pub(crate) fn before(
        &self,
        reader: Box<dyn Reader>,
        twin: Box<dyn Reader>,
        params: &Params,
        end: &CancellationToken,
    ) -> Box<dyn Reader> {
        let (expect, params, end) = (self.clone(), params.clone(), end.clone());
        Box::new(Checked { reader, check: Check::FirstPass { twin, expect, params, end } })
    }

    /// A reader that fails at its end if the rules do not hold. It is for an atomic task, which
    /// always reads from the start.
    pub(crate) fn during(
        &self,
        reader: Box<dyn Reader>,
        params: &Params,
    ) -> Result<Box<dyn Reader>> {
        let check = Check::WhileReading(ControlTotals::new(&self.0, &*reader, params)?.into());
        Ok(Box::new(Checked { reader, check }))
    }
}

enum Check {
    FirstPass { twin: Box<dyn Reader>, expect: Expect, params: Params, end: CancellationToken },
    WhileReading(Box<ControlTotals>),
    Passed,
}

struct Checked {
    reader: Box<dyn Reader>,
    check: Check,
}

impl Reader for Checked {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        // The rest of a file may have been mended since a checkpoint, so each try checks it again.
        if let Check::FirstPass { twin, expect, params, end } = &mut self.check {
            expect.check(&mut **twin, params, end)?;
            self.check = Check::Passed;
        }
        self.reader.open(at)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let read = self.reader.read(record);
        if let Check::WhileReading(totals) = &mut self.check {
            totals.note(None, record, &read)?;
        }
        read
    }

    fn position(&mut self) -> Result<Position> {
        self.reader.position()
    }

    fn close(&mut self) -> Result<()> {
        self.reader.close()
    }

    fn share_done(&self) -> Option<f64> {
        self.reader.share_done()
    }

    fn expect(&mut self, names: Vec<String>) {
        if let Check::FirstPass { twin, .. } = &mut self.check {
            twin.expect(names.clone());
        }
        self.reader.expect(names);
    }

    fn name(&self) -> String {
        self.reader.name()
    }

    fn fields(&self) -> Vec<String> {
        self.reader.fields()
    }
}
