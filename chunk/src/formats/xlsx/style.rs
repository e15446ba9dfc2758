//! What a cell's number format says of its number, which may also be a date, a time or a code.

/// Excel's longest format has 255 characters.
const CODE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// With the decimals that it always shows.
    Number(Option<usize>),
    /// A whole number with leading zeros, as in `000-00-0000`.
    Code(Vec<Sign>),
    Time(TimeStyle),
}

/// One character of a code's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Digit,
    /// A digit that is left out if it is a leading zero.
    OptionalDigit,
    Literal(char),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TimeStyle {
    pub has_date: bool,
    pub has_clock: bool,
    /// Whether it shows decimals of a second.
    pub has_fraction: bool,
    /// Whether its hours go on beyond 23.
    pub is_duration: bool,
    /// Whether the word UTC stands behind it.
    pub is_utc: bool,
}

impl Style {
    pub const GENERAL: Self = Self::Number(None);

    /// The formats that a workbook names only by their number. Some depend on the language.
    pub fn built_in(id: u32) -> Self {
        Self::of_code(match id {
            1 | 3 | 5 | 6 | 37 | 38 | 41 | 42 => "0",
            2 | 4 | 7 | 8 | 39 | 40 | 43 | 44 => "0.00",
            9 => "0%",
            10 => "0.00%",
            14..=17 | 27..=31 | 34..=36 | 50..=58 | 71..=74 | 81 => "yyyy-mm-dd",
            18..=21 | 32 | 33 | 45 | 75 | 76 | 78 => "hh:mm:ss",
            22 | 77 => "yyyy-mm-dd hh:mm",
            46 | 79 => "[h]:mm:ss",
            47 | 80 => "mm:ss.0",
            _ => "General",
        })
    }

    /// Only the first section counts, which is that for positive numbers.
    pub fn of_code(code: &str) -> Self {
        let Section { signs, symbols, is_duration } =
            Section::first(&code[..code.floor_char_boundary(CODE_BYTES)]);
        let (clock, fraction) = symbols.split_once("s.0").unwrap_or((&symbols, "no"));
        let has_digits = clock.contains(['0', '#', '?']);
        let has_clock = is_duration || symbols.contains(['h', 's']);
        let has_date = symbols.contains(['y', 'd']) || !has_clock && symbols.contains('m');
        if !has_digits && (has_clock || has_date) {
            let is_utc = signs.ends_with(&['U', 'T', 'C'].map(Sign::Literal));
            let has_fraction = fraction != "no";
            return Self::Time(TimeStyle {
                has_date,
                has_clock,
                has_fraction,
                is_duration,
                is_utc,
            });
        }
        let (whole, decimals) = symbols.split_once('.').unwrap_or((&symbols, ""));
        let is_scaled = symbols.trim_end_matches(|it| !"0#?,".contains(it)).ends_with(',');
        let is_fraction = symbols.contains('/') && symbols.contains(['?', '#']);
        let has_exponent = symbols.contains("e+") || symbols.contains("e-");
        if !has_digits || is_scaled || is_fraction || has_exponent || decimals.contains(['#', '?'])
        {
            Self::GENERAL
        } else if whole.matches('0').count() > 1 && !symbols.contains(['.', ',', '%', '?']) {
            Self::Code(signs)
        } else {
            Self::Number(Some(decimals.matches('0').count() + 2 * symbols.matches('%').count()))
        }
    }
}

struct Section {
    /// What it prints, if it is that of a code.
    signs: Vec<Sign>,
    /// Its characters outside quotes and brackets, in lower case.
    symbols: String,
    is_duration: bool,
}

impl Section {
    fn first(code: &str) -> Self {
        let (mut signs, mut symbols, mut is_duration) = (Vec::new(), String::new(), false);
        let mut chars = code.chars();
        while let Some(next) = chars.next() {
            match next {
                ';' => break,
                '"' => signs.extend(chars.by_ref().take_while(|it| *it != '"').map(Sign::Literal)),
                '\\' => signs.extend(chars.next().map(Sign::Literal)),
                // Padding, of the width of the next character or made of it.
                '_' | '*' => drop(chars.next()),
                // A colour, a condition, a currency, a language, or a unit that does not wrap around.
                '[' => {
                    let inner: String = chars.by_ref().take_while(|it| *it != ']').collect();
                    if !inner.is_empty() && inner.chars().all(|it| "hmsHMS".contains(it)) {
                        is_duration = true;
                        symbols += &inner.to_ascii_lowercase();
                    }
                }
                symbol => {
                    symbols.push(symbol.to_ascii_lowercase());
                    signs.push(match symbol {
                        '0' => Sign::Digit,
                        '#' => Sign::OptionalDigit,
                        other => Sign::Literal(other),
                    });
                }
            }
        }
        Self { signs, symbols, is_duration }
    }
}

/// Appends a whole number's digits as a code's format shows them. Its first place takes all digits
/// that are left over.
pub(super) fn write_code(signs: &[Sign], digits: &str, out: &mut String) {
    let mut places = signs.iter().filter(|it| !matches!(it, Sign::Literal(_))).count();
    let (mut rest, start) = (digits, out.len());
    for sign in signs {
        if let Sign::Literal(literal) = sign {
            out.push(*literal);
            continue;
        }
        places -= 1;
        let (own, others) = rest.split_at(rest.len().saturating_sub(places));
        out.push_str(if own.is_empty() && *sign == Sign::Digit { "0" } else { own });
        rest = others;
    }
    let code = out.split_off(start);
    out.push_str(code.trim());
}
