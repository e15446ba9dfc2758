//! Recognising the values that only some databases have, such as `NaN`, `infinity` and zero dates.
//! Each backend says which of them its columns take.

/// `Infinity` or `-Infinity`, for any database's spelling of them.
pub(crate) fn infinity(text: &str) -> Option<String> {
    let (sign, word) = text.split_at(usize::from(text.starts_with('-')));
    let is_infinite = ["inf", "infinity"].iter().any(|it| word.eq_ignore_ascii_case(it));
    is_infinite.then(|| format!("{sign}Infinity"))
}

/// The numbers of `YEAR-MM-DD`, whose year has at least four digits.
pub(crate) fn date(text: &str) -> Option<[u32; 3]> {
    match text.split('-').collect::<Vec<_>>()[..] {
        [year, month, day] if year.len() >= 4 && month.len() == 2 && day.len() == 2 => {
            Some([number(year)?, number(month)?, number(day)?])
        }
        _ => None,
    }
}

/// The numbers of `HOURS:MM` or `HOURS:MM:SS.FRACTION`, unless it needs more than `digits` decimals.
pub(crate) fn clock(text: &str, digits: usize) -> Option<[u32; 4]> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let sixtieths = |text: &str| number(text).filter(|it| text.len() == 2 && *it < 60);
    let fraction = number(fraction).filter(|_| fraction.trim_end_matches('0').len() <= digits)?;
    match whole.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes] if whole == text => Some([number(hours)?, sixtieths(minutes)?, 0, 0]),
        [hours, minutes, seconds] => {
            Some([number(hours)?, sixtieths(minutes)?, sixtieths(seconds)?, fraction])
        }
        _ => None,
    }
}

fn number(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use rowcall_record::DeclaredType;

    use crate::backend::Backend;
    use crate::mysql::MySql;
    use crate::postgres::Postgres;

    #[test]
    fn a_special_value_is_taken_only_whole_and_by_its_own_type() {
        for (syntax, declared, taken, refused) in [
            (Postgres::SYNTAX, "numeric", "NaN", "N/A"),
            (Postgres::SYNTAX, "date", "-infinity", "0000-00-00"),
            (Postgres::SYNTAX, "date", "0044-03-15 BC", "0044-03-15 10:00:00 BC"),
            (Postgres::SYNTAX, "time", "24:00", "24:00:01"),
            (Postgres::SYNTAX, "timestamp(0)", "10000-01-01 00:00:00", "10000-01-01 00:00:00.5"),
            (Postgres::SYNTAX, "timestamp", "0001-01-01 10:00:00 BC", "0001-01-01 10:00:00+00 BC"),
            (Postgres::SYNTAX, "timestamptz", "10000-01-01 00:00:00+00", "10000-01-01 00:00:00"),
            (MySql::SYNTAX, "time(1)", "-838:59:58.5", "36:30:00.25"),
            (MySql::SYNTAX, "date", "2026-00-00", "2026-02-30"),
            (MySql::SYNTAX, "date", "0000-00-00 00:00:00", "0000-00-00 10:00:00"),
            (MySql::SYNTAX, "datetime", "2026-04-00 10:00:00", "infinity"),
            (MySql::SYNTAX, "timestamp", "0000-00-00 00:00:00", "2026-00-00 00:00:00"),
            (MySql::SYNTAX, "year", "0000", "26"),
        ] {
            let holds = (syntax.column_type)(&DeclaredType::parse(declared));
            assert!((syntax.special)(taken, holds).is_some(), "{taken} as {declared}");
            assert_eq!((syntax.special)(refused, holds), None, "{refused} as {declared}");
        }
    }
}
