//! Refusing a map with too many steps before its file is parsed.
//!
//! A parsed document takes dozens of times the memory of its text. So the steps are first counted
//! from the tokens, which are read one at a time. Syntax errors are left to the parser.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use rowcall_common::definitions::Fault;
use rowcall_common::limits;
use rowcall_common::text::quoted;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::{Document, FileError};

/// No key of a map file is nested nearly this deep, and the parser refuses a file that is.
const MAX_DEPTH: usize = 200;

type Key<'a> = Cow<'a, str>;

#[derive(Default)]
struct Outline<'a> {
    /// The offset at which the map is first named.
    start: usize,
    steps: HashSet<Key<'a>>,
    finally: usize,
    sub_maps: Vec<Key<'a>>,
}

#[derive(Default)]
struct Outlines<'a> {
    maps: BTreeMap<Key<'a>, Outline<'a>>,
    /// Whether one map is over the limit by itself, so that the rest need not be read.
    is_over_limit: bool,
}

/// Fails if a map has more steps than the limit, with those of its sub-maps that the file defines.
pub fn check_size(document: &Document) -> Result<(), FileError> {
    let maps = outline(&document.text).maps;
    if maps.values().map(Outline::own_steps).sum::<usize>() <= limits::RELATIONS {
        return Ok(());
    }
    let mut totals = HashMap::new();
    let Some((id, map)) =
        maps.iter().find(|(id, _)| total(&maps, id, &mut totals, 0) > limits::RELATIONS)
    else {
        return Ok(());
    };
    let cause = format!("map {}: {}", quoted(id), Fault::too_many_steps(id).cause);
    Err(document.fault(Some(map.start..map.start), cause))
}

impl Outline<'_> {
    fn own_steps(&self) -> usize {
        self.steps.len() + self.finally
    }
}

/// A map's steps, with those of a sub-map wherever it is used.
fn total<'a>(
    maps: &'a BTreeMap<Key<'a>, Outline<'a>>,
    id: &'a str,
    totals: &mut HashMap<&'a str, usize>,
    depth: usize,
) -> usize {
    if let Some(known) = totals.get(id) {
        return *known;
    }
    let Some(map) = maps.get(id).filter(|_| depth < limits::NESTING) else { return 0 };
    // A map that contains itself counts once here, and is refused by the compiler.
    totals.insert(id, 0);
    let inner = map.sub_maps.iter().map(|inner| total(maps, inner, totals, depth + 1));
    let sum = inner.fold(map.own_steps(), usize::saturating_add);
    totals.insert(id, sum);
    sum
}

impl<'a> Outlines<'a> {
    /// Notes the table or value that begins at this path of keys.
    fn note(&mut self, path: &[Key<'a>], at: usize, text: Option<Key<'a>>, is_entry: bool) {
        let [root, id, rest @ ..] = path else { return };
        if root != "maps" {
            return;
        }
        let new = || Outline { start: at, ..Outline::default() };
        let map = self.maps.entry(id.clone()).or_insert_with(new);
        match rest {
            [steps, step, keys @ ..] if steps == "steps" => {
                map.steps.insert(step.clone());
                map.sub_maps.extend(text.filter(|_| keys == ["map"]));
            }
            [finally] if finally == "finally" && is_entry => map.finally += 1,
            _ => {}
        }
        self.is_over_limit |= map.own_steps() > limits::RELATIONS;
    }
}

/// What the next token belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Key,
    Header {
        is_entry: bool,
    },
    Value,
    /// The rest of a value such as a date, or what follows a value.
    Separator,
}

fn outline(text: &str) -> Outlines<'_> {
    let (source, mut outlines) = (Source::new(text), Outlines::default());
    let (mut path, mut header_length) = (Vec::<Key>::new(), 0);
    // For each open inline table or array: the length of its path, and whether it is an array.
    let mut open = Vec::<(usize, bool)>::new();
    let mut expected = Expected::Key;
    for token in source.lex() {
        let at = token.span().start();
        let decoded = || {
            let mut key = Key::default();
            source.get(token).inspect(|raw| raw.decode_key(&mut key, &mut ()));
            key
        };
        let in_array = open.last().is_some_and(|(_, is_array)| *is_array);
        match (token.kind(), expected) {
            (TokenKind::Newline, _) if open.is_empty() => {
                path.truncate(header_length);
                expected = Expected::Key;
            }
            (TokenKind::Newline | TokenKind::Whitespace | TokenKind::Comment, _) => {}
            (TokenKind::Dot | TokenKind::Eof, _) => {}
            (TokenKind::Equals, _) => expected = Expected::Value,
            (TokenKind::LeftSquareBracket, Expected::Key | Expected::Header { .. }) => {
                path.clear();
                expected = Expected::Header { is_entry: expected != Expected::Key };
            }
            (TokenKind::RightSquareBracket, Expected::Header { is_entry }) => {
                outlines.note(&path, at, None, is_entry);
                (header_length, expected) = (path.len(), Expected::Separator);
            }
            (kind @ (TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket), _) => {
                outlines.note(&path, at, None, in_array);
                let is_array = kind == TokenKind::LeftSquareBracket;
                open.push((path.len(), is_array));
                expected = if is_array { Expected::Value } else { Expected::Key };
            }
            (TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket, _) => {
                open.pop();
                expected = Expected::Separator;
            }
            (TokenKind::Comma, _) => {
                path.truncate(open.last().map_or(header_length, |(length, _)| *length));
                expected = if in_array { Expected::Value } else { Expected::Key };
            }
            (_, Expected::Key | Expected::Header { .. }) => path.push(decoded()),
            (_, Expected::Value) => {
                let names_map = path.last().is_some_and(|key| key == "map");
                outlines.note(&path, at, names_map.then(decoded), in_array);
                expected = Expected::Separator;
            }
            (_, Expected::Separator) => {}
        }
        if outlines.is_over_limit || path.len().max(open.len()) > MAX_DEPTH {
            break;
        }
    }
    outlines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_counted_however_the_file_spells_them() {
        for text in [
            "[maps.m]\nfinally = ['X', { task = 'Y', params = { a = [1, 2] } }]\n[maps.m.steps]\n\
             a = { task = 'A', after = ['x', 'y'], timeout = 1.5 } # c = {}\nb = { map = 'inner' }",
            "[[maps.m.finally]]\ntask = 'X'\n[[maps.m.finally]]\ntask = 'Y'\n\
             [maps.m.steps.a]\ntask = 'A'\n[maps.m.steps.a.params]\nmap = 'no'\n\
             [maps.\"m\".steps.b]\nmap = 'inner'",
            "maps.m.steps.a.task = '''\nmaps.m.steps.c.task = 1'''\nmaps.m.steps.'a'.once = true\n\
             maps.m.steps.b.map = \"inner\"\nmaps.m.finally = [\n'X',\n'Y',\n]",
            "maps = { m = { finally = ['X', 'Y'], steps = { a.task = 'A', b = { map = 'inner' } } } }",
        ] {
            let maps = outline(text).maps;
            assert_eq!(maps.keys().collect::<Vec<_>>(), ["m"], "{text}");
            assert_eq!((maps["m"].steps.len(), maps["m"].finally), (2, 2), "{text}");
            assert_eq!(maps["m"].sub_maps, ["inner"], "{text}");
        }
    }
}
