//! The processors that test each record against a condition.

use rowcall_expression::Evaluator;

use crate::{Position, Processor, Record, Result};

/// What becomes of a record for which the condition does not hold.
#[derive(Clone, Copy)]
pub(crate) enum Otherwise {
    Filtered,
    Bad,
}

/// `filter` or `validate`.
pub(crate) struct Filter(pub Evaluator, pub Otherwise);

impl Processor for Filter {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        match self.1 {
            Otherwise::Filtered => self.0.holds(&*record),
            Otherwise::Bad => self.0.require(&*record).map(|()| true),
        }
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.0.open(at)
    }

    fn position(&mut self) -> Result<Position> {
        self.0.position()
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok(given)
    }
}
