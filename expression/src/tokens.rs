//! Splits an expression into the tokens that sqlparser is given.
//!
//! This is where the language differs from SQL's own syntax. A parameter and a time without quotes
//! each become one placeholder token, so that no value is ever parsed as syntax. And only the few
//! words that the language uses stay keywords, so that `user`, `order` and `date` can be fields.

use rowcall_common::template::Template;
use rowcall_record::{Result, fail};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword::{self, *};
use sqlparser::tokenizer::{Token, Tokenizer, Word};

use crate::limits::{EXPRESSION_BYTES, EXPRESSION_OPERATORS};

/// The keywords that no field can be named like, unless the name is in quotes.
const RESERVED: &[Keyword] = &[AND, OR, NOT, IN, IS, LIKE, ILIKE, BETWEEN, CASE, NULL, TRUE, FALSE];

/// Those that are keywords anywhere but in a name that begins the expression.
const INNER: &[Keyword] = &[WHEN, THEN, ELSE, END, AS, FROM, FOR, DISTINCT];

/// The functions that have a syntax of their own.
const SPECIAL_FUNCTIONS: &[Keyword] = &[CAST, EXTRACT, POSITION, SUBSTR, SUBSTRING, TRIM];

pub(crate) fn tokenize(text: &str) -> Result<Vec<Token>> {
    if text.len() > EXPRESSION_BYTES {
        fail!("an expression may have at most {EXPRESSION_BYTES} bytes");
    }
    let mut tokens = split(text)?;
    join_first_name(&mut tokens);
    for index in 0..tokens.len() {
        let keyword = keyword_at(&tokens, index);
        if let Token::Word(word) = &mut tokens[index] {
            word.keyword = keyword;
        }
    }
    // sqlparser makes a chain of operators into a tree of that depth, and frees it by recursion.
    if tokens.iter().filter(|it| is_operator(it)).count() > EXPRESSION_OPERATORS {
        fail!("an expression may have at most {EXPRESSION_OPERATORS} operators and keywords");
    }
    Ok(tokens)
}

fn is_operator(token: &Token) -> bool {
    let is_sign = matches!(token, Token::Comma | Token::LParen | Token::RParen);
    let is_name = matches!(token, Token::Word(Word { keyword: NoKeyword, .. }));
    !is_sign && !is_name && !is_constant(Some(token))
}

fn is_constant(token: Option<&Token>) -> bool {
    matches!(token, Some(Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_)))
}

fn split(text: &str) -> Result<Vec<Token>> {
    let (mut tokens, mut start, mut at) = (Vec::new(), 0, 0);
    let is_in_word = |it: char| it.is_alphanumeric() || "_.".contains(it);
    while let Some(next) = text[at..].chars().next() {
        let rest = &text[at..];
        let up_to = |from: usize, end: &str| {
            rest[from..].find(end).map_or(rest.len(), |found| from + found + end.len())
        };
        if let Some(after) = after_time(rest).or_else(|| after_parameter(rest)) {
            tokens.extend(sql_tokens(&text[start..at])?);
            start = text.len() - after.len();
            tokens.push(Token::Placeholder(text[at..start].to_owned()));
            at = start;
            continue;
        }
        at += match next {
            '\'' | '"' | '`' => up_to(1, &rest[..1]),
            _ if rest.starts_with("--") => up_to(2, "\n"),
            _ if rest.starts_with("/*") => up_to(2, "*/"),
            _ if is_in_word(next) => rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()),
            _ => next.len_utf8(),
        };
    }
    tokens.extend(sql_tokens(&text[start..])?);
    Ok(tokens)
}

fn sql_tokens(text: &str) -> Result<Vec<Token>> {
    let mut tokens = match Tokenizer::new(&GenericDialect, text).tokenize() {
        Ok(tokens) => tokens,
        Err(error) => fail!("{}", lower_first(&error.message)),
    };
    tokens.retain(|it| !matches!(it, Token::Whitespace(_)));
    if tokens.iter().any(|it| matches!(it, Token::Placeholder(_) | Token::Colon | Token::LBrace)) {
        fail!("write a parameter as {{name}}, and text or a pattern in single quotes");
    }
    Ok(tokens)
}

pub(crate) fn lower_first(message: &str) -> String {
    let (first, rest) = message.split_at_checked(1).unwrap_or(("", message));
    first.to_lowercase() + rest
}

/// What follows the parameter that the text begins with.
fn after_parameter(text: &str) -> Option<&str> {
    let end = match text.strip_prefix('{')?.starts_with("param=\"") {
        true => text.find("\"}")? + 2,
        false => text.find('}')? + 1,
    };
    Template::new(&text[..end]).only_name().map(|_| &text[end..])
}

/// What follows a parameter, or so many digits.
fn after_part(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<&str> {
    let rest = text.trim_start_matches(|it: char| it.is_ascii_digit());
    if digits.contains(&(text.len() - rest.len())) { Some(rest) } else { after_parameter(text) }
}

/// What follows a date such as `2026-04-13`, `13.04.2026` or `{year}-01-01`.
fn after_date(text: &str) -> Option<&str> {
    [(4..=4, 1..=2), (1..=2, 4..=4), (1..=2, 2..=2)].into_iter().find_map(|(first, last)| {
        let rest = after_part(text, first)?;
        let separator = rest.chars().next().filter(|it| "-/.".contains(*it))?;
        let rest = after_part(after_part(&rest[1..], 1..=2)?.strip_prefix(separator)?, last)?;
        Some(rest).filter(|it| !it.starts_with('.'))
    })
}

/// What follows a time of day such as `10:00` or `10:00:00.5+02:00`.
fn after_clock(text: &str) -> Option<&str> {
    fn after<'a>(text: &'a str, signs: &str, most: usize) -> Option<&'a str> {
        after_part(text.strip_prefix(|it| signs.contains(it))?, 1..=most)
    }
    let mut rest = after(after_part(text, 1..=2)?, ":", 2)?;
    for (signs, most) in [(":", 2), (".", 9), ("+-", 4), (":", 2)] {
        rest = after(rest, signs, most).unwrap_or(rest);
    }
    Some(rest.strip_prefix(['Z', 'z']).unwrap_or(rest))
}

/// What follows the date or time that the text begins with. SQL would compute `2026-11-13`.
fn after_time(text: &str) -> Option<&str> {
    let clock = |rest| after_clock(str::strip_prefix(rest, [' ', 'T'])?);
    match after_date(text) {
        Some(rest) => clock(rest).or(Some(rest)),
        None => after_clock(text).or_else(|| clock(after_parameter(text)?)),
    }
}

/// Makes one name of the words before the first comparison, as in `Adj Close > 5` or `end < 9`.
fn join_first_name(tokens: &mut Vec<Token>) {
    let is_word = |token: &Token| matches!(token, Token::Word(it) if it.quote_style.is_none() && !RESERVED.contains(&it.keyword));
    let words = tokens.iter().take_while(|it| is_word(it) || matches!(it, Token::Number(..)));
    let name: Vec<_> = words.map(Token::to_string).collect();
    let is_compared = match tokens.get(name.len()) {
        Some(Token::Word(word)) => matches!(word.keyword, IS | LIKE | NOT | IN | BETWEEN),
        Some(Token::Eq | Token::DoubleEq | Token::Neq) => true,
        next => matches!(next, Some(Token::Lt | Token::LtEq | Token::Gt | Token::GtEq)),
    };
    if is_compared && is_word(&tokens[0]) {
        let word = Word { value: name.join(" "), quote_style: None, keyword: NoKeyword };
        tokens.splice(..name.len(), [Token::Word(word)]);
    }
}

/// The keyword that a word is at its place. The words before it have been settled.
fn keyword_at(tokens: &[Token], index: usize) -> Keyword {
    let keyword = |token: Option<&Token>| match token {
        Some(Token::Word(word)) => word.keyword,
        _ => NoKeyword,
    };
    let back = |steps| index.checked_sub(steps).map(|it| &tokens[it]);
    let (own, next) = (keyword(back(0)), tokens.get(index + 1));
    let (before, second_before) = (keyword(back(1)), keyword(back(2)));
    let is_keyword = match own {
        _ if [back(1), next].contains(&Some(&Token::Period)) => false,
        EMPTY if before == IS || (second_before, before) == (IS, NOT) => return UNKNOWN,
        _ if RESERVED.contains(&own) || INNER.contains(&own) => true,
        _ if SPECIAL_FUNCTIONS.contains(&own) => next == Some(&Token::LParen),
        _ if before == AS || back(1) == Some(&Token::DoubleColon) => true,
        PRECISION | VARYING | WITH | WITHOUT | ZONE => {
            matches!(before, DOUBLE | CHARACTER | TIMESTAMP | TIME)
        }
        TIME if matches!(before, WITH | WITHOUT) => true,
        DATE | TIME | TIMESTAMP | TIMESTAMPTZ | INTERVAL if is_constant(next) => true,
        BOTH | LEADING | TRAILING => second_before == TRIM,
        _ => matches!(second_before, EXTRACT | INTERVAL),
    };
    if is_keyword { own } else { NoKeyword }
}
