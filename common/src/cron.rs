//! Finds cron lines whose days differ between dialects of cron, and rewrites them unambiguously.

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// The day and weekday fields of a line.
fn day_fields(line: &str) -> Option<(&str, &str)> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, day, _, weekday] | [_, _, _, day, _, weekday] => Some((day, weekday)),
        _ => None,
    }
}

/// Splits an entry of the weekday field, such as `1-5/2#3`, before its `#` or `L`.
fn split_modifier(entry: &str) -> (&str, &str) {
    entry.split_at(entry.find(['#', 'L', 'l']).unwrap_or(entry.len()))
}

/// Whether the entry names a weekday by its number. A step is no weekday.
fn is_numeric(entry: &str) -> bool {
    split_modifier(entry).0.chars().take_while(|c| *c != '/').any(|c| c.is_ascii_digit())
}

/// Whether the line numbers a weekday, and has syntax that comes from Quartz. Sunday is 1 in
/// Quartz and 0 in cron, so nobody can tell which day is meant.
pub fn has_ambiguous_weekday(line: &str) -> bool {
    let Some((_, weekday)) = day_fields(line) else { return false };
    let mut numeric = weekday.split(',').filter(|entry| is_numeric(entry));
    numeric.any(|entry| line.contains(['?', '#']) || entry.ends_with(['L', 'l']))
}

/// Whether a day must match both day fields because one begins with `*/`. In Vixie cron, either
/// field is enough only if neither begins with `*`.
pub fn has_stepped_star(line: &str) -> bool {
    day_fields(line)
        .is_some_and(|(day, weekday)| day.starts_with("*/") || weekday.starts_with("*/"))
}

/// Rewrites a line whose meaning has changed since Rowcall 0.1.0, so that it keeps its old days.
///
/// The new line means the same to both versions, and needs no rewriting itself. It holds no quote or
/// backslash, and neither does the old one.
pub fn rewritten_from_first_release(line: &str) -> Option<String> {
    let is_cron = |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "*/,-?#+".contains(c);
    let (day, weekday) = day_fields(line).filter(|_| line.chars().all(is_cron))?;
    let (mut new_day, mut new_weekday) = (day.to_owned(), weekday.to_owned());

    let is_any = |field: &str| matches!(field.split(',').next(), Some("*" | "?"));
    let either_was_enough = !is_any(day) && !is_any(weekday) && !weekday.starts_with('+');
    if either_was_enough {
        if let Some(rest) = day.strip_prefix("*/") {
            new_day = format!("1-31/{rest}");
        }
        if let Some(rest) = weekday.strip_prefix("*/") {
            new_weekday = format!("SUN-SAT/{rest}");
        }
    }
    if has_ambiguous_weekday(line) {
        let list = new_weekday.strip_prefix('+').unwrap_or(&new_weekday);
        let plus = &new_weekday[..new_weekday.len() - list.len()];
        let named =
            |entry: &str| if is_numeric(entry) { by_name(entry) } else { Some(entry.into()) };
        let entries = list.split(',').map(named).collect::<Option<Vec<_>>>()?;
        new_weekday = format!("{plus}{}", entries.join(","));
    }
    if new_day == day && new_weekday == weekday {
        return None;
    }
    let mut fields: Vec<_> = line.split_whitespace().collect();
    let last = fields.len() - 1;
    (fields[last - 2], fields[last]) = (&new_day, &new_weekday);
    Some(fields.join(" "))
}

/// Replaces the numbers in an entry of the weekday field by names. An invalid entry gives `None`.
fn by_name(entry: &str) -> Option<String> {
    let entry = entry.to_ascii_uppercase();
    let (days, modifier) = split_modifier(&entry);
    let (range, step) = days.split_once('/').map_or((days, None), |(it, step)| (it, Some(step)));
    let digits = |text: &str| text.parse::<u16>().ok().filter(|_| !text.starts_with('+'));
    let number = |text: &str| {
        WEEKDAYS.iter().position(|name| *name == text).or(digits(text).map(usize::from))
    };
    let (first, last) = match (range.split_once('-'), step) {
        (Some((first, "SUN")), _) if first != "SUN" => (number(first)?, 7),
        (Some((first, last)), _) => (number(first)?, number(last)?),
        (None, Some(_)) => (number(range)?, number(range)?.max(6)),
        (None, None) => (number(range)?, number(range)?),
    };
    if first > last || last > 7 {
        return None;
    }
    let name = |day: usize| WEEKDAYS[day % 7];
    Some(match step {
        Some(step) => {
            let step = digits(step).filter(|it| *it > 0 && (*it <= 7 || !modifier.is_empty()))?;
            let days = (first..=last).step_by(step.into());
            days.map(|day| format!("{}{modifier}", name(day))).collect::<Vec<_>>().join(",")
        }
        None if first == last => format!("{}{modifier}", name(first)),
        None if last - first == 7 => format!("SUN-SAT{modifier}"),
        None => format!("{}-{}{modifier}", name(first), name(last)),
    })
}
