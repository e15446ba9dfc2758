//! The currency that may stand before or behind an amount.

/// Only these are taken, because `100 MIO` and `12 KGS` are not the numbers 100 and 12.
const CURRENCIES: &[&str] = &[
    "$", "€", "£", "¥", "￥", "₹", "₩", "₽", "₺", "₪", "₫", "₱", "₴", "฿", "元", "円", "zł", "Kč",
    "US$", "A$", "C$", "HK$", "NZ$", "R$", "S$", "AUD", "BRL", "CAD", "CHF", "CNY", "CZK", "DKK",
    "EUR", "GBP", "HKD", "HUF", "INR", "JPY", "KRW", "MXN", "NOK", "NZD", "PLN", "SEK", "SGD",
    "USD", "ZAR",
];

/// The signs that stand for just one of those codes. `$` and `¥` stand for several.
const CODES: &[(&str, &str)] = &[
    ("€", "EUR"),
    ("£", "GBP"),
    ("₹", "INR"),
    ("₩", "KRW"),
    ("円", "JPY"),
    ("元", "CNY"),
    ("zł", "PLN"),
    ("Kč", "CZK"),
    ("US$", "USD"),
    ("A$", "AUD"),
    ("C$", "CAD"),
    ("HK$", "HKD"),
    ("NZ$", "NZD"),
    ("R$", "BRL"),
    ("S$", "SGD"),
    ("￥", "¥"),
];

/// Whether the word is a currency's sign or code.
pub fn is_currency(word: &str) -> bool {
    CURRENCIES.contains(&word)
}

/// The currency of `$12.50`, `-12,50 €` or `(USD 12.50)`, under one name for all its spellings.
#[inline]
pub(super) fn currency_shown(text: &str) -> Option<&'static str> {
    let written = currency_written(text)?;
    Some(CODES.iter().find(|it| it.0 == written).map_or(written, |it| it.1))
}

#[inline]
fn currency_written(text: &str) -> Option<&'static str> {
    match text.as_bytes() {
        [b'0'..=b'9'] | [b'0'..=b'9', .., b'0'..=b'9'] | [b'-', b'0'..=b'9', .., b'0'..=b'9'] => {
            None
        }
        _ => currency_around(text),
    }
}

fn currency_around(text: &str) -> Option<&'static str> {
    let is_digit = |it: char| it.is_ascii_digit();
    let is_punctuation = |it: char| it.is_whitespace() || "+-−().,".contains(it);
    let before = text[..text.find(is_digit)?].trim_matches(is_punctuation);
    let behind = text[text.rfind(is_digit)? + 1..].trim_matches(is_punctuation);
    match (before, behind) {
        ("", "") => None,
        (word, "") | ("", word) => CURRENCIES.iter().copied().find(|it| *it == word),
        _ => None,
    }
}

/// The amount alone, if the text has a currency.
pub(super) fn without_currency(text: &str) -> Option<String> {
    let currency = currency_written(text)?;
    let (before, behind) = text.split_once(currency)?;
    // The point of `EUR.50` may end an abbreviation.
    let is_clear = !(currency.ends_with(char::is_alphabetic) && behind.starts_with(['.', ',']));
    is_clear.then(|| [before.trim_end(), behind.trim_start()].concat())
}
