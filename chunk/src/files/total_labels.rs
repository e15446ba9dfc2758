//! The words that mark a row of totals.

use std::sync::LazyLock;

use crate::Record;

const TOTAL_WORDS: &str = "total totals subtotal grandtotal sum summe gesamt gesamtsumme gesamtbetrag \
    gesamtergebnis zwischensumme endsumme insgesamt totale totali totaal subtotaal eindtotaal totaux \
    totales totalt ialt somme somma soma suma summa razem celkem toplam jumlah yhteensä összesen итого \
    итог всего σύνολο المجموع";

const TOTAL_PHRASES: [[&str; 2]; 2] = [["i", "alt"], ["tổng", "cộng"]];

/// Beside a word for a total, these make no name of it.
const QUALIFIERS: &str = "grand sub sous general geral général net gross page report day daily \
    weekly month monthly year yearly annual";

/// These may stand for a total, but as often for something else.
const WEAK_WORDS: [&str; 6] = ["all", "alle", "overall", "balance", "saldo", "trailer"];

/// These languages put no blanks between words.
const TOTAL_SYLLABLES: &str = "合计 总计 共计 小计 汇总 总额 合計 總計 総計 小計 합계 총계";

/// What marks a row as a possible total, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// It has words, but none for a total.
    Other,
    Wordless,
    /// It has no word at all, and stands below an empty row.
    SetApart,
    /// A word for a total among others, as in `North Total` and `Colgate Total`.
    InName,
    Plain,
}

/// The row before this one ended in `line_above`.
pub(super) fn label(record: &Record, line_above: u64) -> Label {
    let texts = || record.row.iter().map(|value| value.text);
    // A word may lie across fixed-width fields, and the text of a JSON object includes its keys.
    let raw = (!record.shape.origin.notation.is_json).then_some(record.raw.as_str());
    match texts().chain(raw).filter_map(label_in).max() {
        Some(label) => label,
        None if texts().any(|it| it.contains(char::is_alphabetic)) => Label::Other,
        None if record.line > line_above + 1 => Label::SetApart,
        None => Label::Wordless,
    }
}

fn label_in(text: &str) -> Option<Label> {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| TOTAL_WORDS.split(' ').collect());
    let is = |word: &str, lower: &str| {
        word.len() == lower.len() && word.chars().flat_map(char::to_lowercase).eq(lower.chars())
    };
    let (mut has_total, mut has_other, mut before) = (false, false, "");
    for word in text.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()) {
        if TOTAL_PHRASES.iter().any(|it| is(before, it[0]) && is(word, it[1]))
            || !word.is_ascii() && TOTAL_SYLLABLES.split(' ').any(|it| word.contains(it))
        {
            return Some(Label::Plain);
        } else if WORDS.iter().any(|it| is(word, it)) {
            has_total = true;
        } else {
            has_total |= WEAK_WORDS.iter().any(|it| is(word, it));
            has_other = has_other || !QUALIFIERS.split_whitespace().any(|it| is(word, it));
        }
        before = word;
    }
    has_total.then_some(if has_other { Label::InName } else { Label::Plain })
}
