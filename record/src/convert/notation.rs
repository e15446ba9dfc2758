//! How an input spells numbers and times.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DefaultZone, Prescan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalSeparator {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// Who wrote a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    #[default]
    Input,
    /// A constant or a parameter.
    Definition,
    /// An expression, or the user's own code.
    Processor,
}

/// How an input spells numbers and times, where its values alone cannot tell.
#[derive(Clone, Debug, Default)]
pub struct Notation {
    pub decimal: Option<DecimalSeparator>,
    /// The start of the file suggests that a point may separate thousands, as in `1.234`.
    pub point_in_doubt: bool,
    /// Tells whether the rest of the input raises that doubt.
    pub prescan: Prescan,
    /// The zeros that an exponent stands for are the number's own, and no rounded digits.
    pub exact_exponents: bool,
    pub date_order: Option<DateOrder>,
    pub date_formats: Vec<String>,
    /// The first of the hundred years that two digits can stand for.
    pub years_from: Option<u16>,
    /// The zone of times that have no offset. Without it, `default_zone` decides.
    pub zone: Option<rowcall_common::Zone>,
    pub default_zone: DefaultZone,
    /// Text is a JSON string, and not a document that has yet to be parsed.
    pub is_json: bool,
    pub author: Author,
}

impl Notation {
    /// Whether it parses some text differently from the plain notation of definitions.
    pub fn is_regional(&self) -> bool {
        self.decimal.is_some()
            || self.point_in_doubt
            || self.date_order.is_some()
            || !self.date_formats.is_empty()
    }

    /// Whether nothing tells the day from the month in `03/04/2026`.
    pub fn lacks_date_order(&self) -> bool {
        self.date_order.is_none() && self.date_formats.is_empty()
    }

    /// Whether a value may fit its formats in two ways, or leave its century open.
    pub fn has_doubtful_formats(&self) -> bool {
        let has_short_year =
            |it: &String| ["%y", "%g", "%D", "%x"].iter().any(|year| it.contains(year));
        self.date_formats.len() > 1
            || self.years_from.is_none() && self.date_formats.iter().any(has_short_year)
    }

    pub(super) fn has_decimal_comma(&self) -> bool {
        self.decimal.map_or(self.point_in_doubt, |it| it == DecimalSeparator::Comma)
    }

    /// The notation of text that a definition or a processor adds to records of this input.
    pub fn of(&self, author: Author) -> Self {
        // A processor's `1.234` may be a copy of the input's, or a number that it computed.
        let may_copy = author == Author::Processor;
        let (point_in_doubt, is_json) =
            (may_copy && self.has_decimal_comma(), may_copy && self.is_json);
        let (exact_exponents, zone) = (!may_copy || self.exact_exponents, self.zone.clone());
        let rest = Self { default_zone: self.default_zone.clone(), ..Self::default() };
        Self { point_in_doubt, exact_exponents, is_json, zone, author, ..rest }
    }

    /// Tells the user how to resolve an ambiguity. `setting` does so for the reader's input.
    pub(super) fn advice(&self, setting: impl fmt::Display) -> String {
        match self.author {
            Author::Input => format!("give the reader {setting}"),
            Author::Definition => {
                "write a number as in 1234.5, and a date as in 2026-04-13".to_owned()
            }
            Author::Processor => {
                "the processor must give a number as such, not as text, and a date as in 2026-04-13; \
                 in an expression, use parse_number or to_date"
                    .to_owned()
            }
        }
    }
}
