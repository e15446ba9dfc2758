//! Searches a file's bytes for what may be a value in doubt: `12.500`, `1,234`, `4.11111E+15`,
//! `03/04/2026` or an amount with a currency. That takes a small part of the time of parsing the
//! file, and spares most files a scan of their records.

use rowcall_record::convert::{Notation, is_currency};
use tokio_util::sync::CancellationToken;

use super::encoding::Encoding;
use super::input::Input;
use crate::Result;
use crate::session::check_not_ended;

/// How many bytes are tested at once, with no branch, so that the compiler uses vector instructions.
const STEP: usize = 64;

/// How many bytes on each side of a byte may matter.
const REACH: usize = 16;

type Stretch = [u8; STEP + 2 * REACH];

/// What to search one file for.
#[derive(Clone, Copy)]
pub(super) struct Search {
    groups: bool,
    exponents: bool,
    dates: bool,
    /// Whether a number with a comma must stand in quotes.
    splits_at_commas: bool,
    /// Whether the reader's settings make any file doubtful.
    is_needless: bool,
}

impl Search {
    pub fn new(notation: &Notation, splits_at_commas: bool) -> Self {
        Self {
            groups: notation.decimal.is_none(),
            exponents: !notation.exact_exponents,
            dates: notation.lacks_date_order(),
            splits_at_commas,
            is_needless: notation.has_doubtful_formats(),
        }
    }

    /// Whether the rest of the input may have such a value. Unless `tail` is 0, the input is left
    /// that many bytes before its end.
    pub fn run(self, input: &mut Input, tail: usize, end: &CancellationToken) -> Result<bool> {
        let (encoding, mut window) = (input.encoding, vec![b' '; REACH]);
        let mut is_found = self.is_needless || encoding.is_utf16();
        // The search knows digits and letters by their bytes in ASCII.
        let append = |window: &mut Vec<u8>, block: &[u8]| match encoding.is_ebcdic() {
            true => window.extend_from_slice(encoding.decode_lossy(block).as_bytes()),
            false => window.extend_from_slice(block),
        };
        let encoding = if encoding.is_ebcdic() { Encoding::UTF_8 } else { encoding };
        while !is_found || tail > 0 {
            check_not_ended(end)?;
            let block = input.next_before_tail(tail)?;
            if block.is_empty() {
                append(&mut window, input.unread());
                window.extend([b' '; STEP + REACH]);
                return Ok(is_found || self.finds_in(&mut window, encoding));
            } else if !is_found {
                append(&mut window, block);
                is_found = self.finds_in(&mut window, encoding);
            }
        }
        Ok(true)
    }

    /// Leaves in the window what the next search needs.
    fn finds_in(self, window: &mut Vec<u8>, encoding: Encoding) -> bool {
        let mut done = 0;
        while let Some(stretch) = window[done..].first_chunk() {
            let marks = self.candidates(stretch);
            let is_found = |at: usize| self.confirms(&stretch[at..=at + 2 * REACH], encoding);
            if marks.iter().fold(0, |any, it| any | it) != 0
                && (0..STEP).any(|at| marks[at] != 0 && is_found(at))
            {
                return true;
            }
            done += STEP;
        }
        window.drain(..done);
        false
    }

    /// Marks the separators before a group of thousands or a year, and the letters beside a number.
    #[inline]
    fn candidates(self, stretch: &Stretch) -> [u8; STEP] {
        let mut marks = [0; STEP];
        for (index, mark) in marks.iter_mut().enumerate() {
            let byte = |offset: isize| stretch[(index + REACH).wrapping_add_signed(offset)];
            let digit = |offset| byte(offset).wrapping_sub(b'0') < 10;
            let it = byte(0);
            let is_comma = (it == b',') & (!self.splits_at_commas | (byte(4) == b'"'));
            let is_group = ((it == b'.') | is_comma) & !digit(4);
            let is_year = (it.wrapping_sub(b'-') < 3) & ((byte(-2) == it) | (byte(-3) == it));
            let separates = (is_group | is_year) & digit(-1) & digit(1) & digit(2) & digit(3);
            let is_letter =
                (it.wrapping_sub(b'A') < 26) | (it >= b'z') | (it == b'$') | (it == b'e');
            let is_beside = digit(-1)
                | digit(1)
                | ((byte(-1) == b' ') & digit(-2))
                | (((byte(1) == b' ') | (byte(1) == b'-') | (byte(1) == b'(')) & digit(2));
            *mark = u8::from(separates | (is_letter & is_beside));
        }
        marks
    }

    /// `around` has a candidate in its middle.
    fn confirms(self, around: &[u8], encoding: Encoding) -> bool {
        let (before, behind) = (&around[..REACH], &around[REACH + 1..]);
        let digits_behind = behind.iter().take_while(|it| it.is_ascii_digit()).count();
        let digits_before = before.iter().rev().take_while(|it| it.is_ascii_digit()).count();
        let (outside, whole) = before.split_at(REACH - digits_before);
        let (opener, closer) = (outside.last(), behind.get(digits_behind));
        match around[REACH] {
            b'.' | b'/' | b'-' if digits_behind == 4 => self.dates,
            // Times and addresses are left out, since they are common.
            b'.' | b',' => {
                self.groups
                    && digits_behind == 3
                    && digits_before <= 3
                    && whole.iter().any(|it| *it != b'0')
                    && !matches!(opener, Some(b':' | b'.'))
                    && closer != Some(&b'.')
            }
            b'e' | b'E' if digits_before > 0 && (digits_behind > 0 || behind[0] == b'+') => {
                let is_in_word =
                    [opener, closer].iter().flatten().any(|it| it.is_ascii_alphabetic());
                self.exponents && !is_in_word
            }
            _ => {
                let is_letter =
                    |it: &&u8| it.is_ascii_alphabetic() || **it == b'$' || !it.is_ascii();
                let start = REACH - before.iter().rev().take_while(is_letter).count();
                let word = &around[start..=REACH + behind.iter().take_while(is_letter).count()];
                !matches!(word, [b'A'..=b'|']) && is_currency(encoding.decode_lossy(word).trim())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(text: &str, splits_at_commas: bool) -> bool {
        let mut window = format!("{:REACH$}{text}{:200}", "", "").into_bytes();
        Search::new(&Notation::default(), splits_at_commas).finds_in(&mut window, Encoding::UTF_8)
    }

    #[test]
    fn only_what_may_be_in_doubt_is_found() {
        let doubtful = "12.500|\"1,234\"|4.11111E+15|4E15|3/4/2026|03.04.2026|$5|-$-5|5 €|5\u{a0}€|\
                        CHF 5|5EUR|12 zł|5円";
        for text in doubtful.split('|') {
            assert!(
                (0..STEP).all(|blanks| finds(&format!("{:blanks$}{text}", ""), true)),
                "{text}"
            );
        }
        let plain = "2026-04-13T10:15:00.123Z,409.19,1000007,1.2345,0.125,10.100.200.1,\
                     a3e5f,DE0123,Shop 7,EUR,5,1,234,x";
        assert!(!finds(plain, true));
        assert!(finds("a;1,234;b", false));
    }
}
