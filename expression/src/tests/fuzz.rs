//! `ROWCALL_FUZZ_SECONDS=600` has the test go on for that long, from `ROWCALL_SEED`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;
use crate::functions;

const SEEDS: &[&str] = &[
    "round ( a * b / 360 , 2 ) - power ( n , 2 ) % 7",
    "case when a < 0 then 'D' when t like 'x*' then t else d end",
    "a > {least} and t not in ( 'EUR' , '{name}' ) or not n is empty",
    "length ( t ) between 15 and 34",
    "cast ( d as date ) + interval '1 month' >= {year}-04-13 10:00",
    "substring ( t from 2 for n ) || trim ( leading '0' from z ) || position ( 'é' in t )",
    "sum ( a ) = max ( b ) + count ( * ) + min ( extract ( dow from i ) )",
    "to_char ( date_trunc ( 'week' , i ) , 'YYYY-MM-DD' ) = coalesce ( z , nullif ( t , d ) )",
    "case n when 1 then greatest ( d , i , c ) else lpad ( t , n , z ) end",
];

const WORDS: &str = "( ) , . + - * / % || = != < >= :: ' \" ` { } -- /* */ : ? $1 [ ] é 中 \0 \n \
    0 -1 007 1e999 1e-999 2147483647 -2147483648 9223372036854775807 0.000000000000000000001 '' 'é' \
    9999-12-31 0001-01-01 23:59:59.999999999 2026-04-13T10:00Z {day} {code} {blank} {param=\"x\"} \
    a b n t d i c z f j null true and or not in is empty like between case when then else end as \
    from for interval day date time timestamptz text json boolean decimal(9,2) integer double select";

fn mutate(random: &mut Rng, text: &str, words: &[&str]) -> String {
    let mut parts: Vec<_> = text.split(' ').collect();
    for _ in 0..random.usize(1..4) {
        let (at, word) = (random.usize(..parts.len()), words[random.usize(..words.len())]);
        match random.u8(..10) {
            0 if parts.len() > 1 => drop(parts.remove(at)),
            1 => parts.insert(at, word),
            2 => parts[at] = SEEDS[random.usize(..SEEDS.len())],
            3 => parts[at] = parts[random.usize(..parts.len())],
            _ => parts[at] = word,
        }
    }
    let mut text = parts.join(" ");
    if random.u8(..4) == 0 {
        let at = text.floor_char_boundary(random.usize(..=text.len()));
        text.replace_range(at..text.ceil_char_boundary(at + 1), "");
    }
    text
}

/// Whether the text is an expression.
fn try_out(text: &str, record: &Record) -> bool {
    let mut evaluator = match evaluator(text) {
        Ok(evaluator) => evaluator,
        Err(fault) => {
            assert!(!fault.is_bad(), "{fault}");
            return false;
        }
    };
    let _ = (evaluator.feed(record), evaluator.feed(record), evaluator.require(record));
    let value = |it: &mut Evaluator| it.value(record).map(|it| (it.kind, it.text.to_owned())).ok();
    let before = value(&mut evaluator);
    evaluator.open(Some(&evaluator.position().unwrap())).unwrap();
    assert_eq!(value(&mut evaluator), before);
    if let Some((Kind::Number, number)) = before {
        assert!(rowcall_record::is_number(&number), "{number}");
    }
    true
}

#[test]
fn fuzzed_formulas_give_a_value_or_a_fault() {
    let setting = |name| std::env::var(name).map_or(0, |it| it.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(setting("ROWCALL_FUZZ_SECONDS"));
    let mut random = Rng::with_seed(setting("ROWCALL_SEED"));
    let words: Vec<_> = WORDS.split(' ').chain(functions::all().map(|it| it.name)).collect();
    let record = record(&[
        ("a", "-1.234,50".into()),
        ("b", "0.035".into()),
        ("n", Value::new(Kind::Number, "3")),
        ("t", " xé中 ".into()),
        ("d", "31.01.2026".into()),
        ("i", Value::new(Kind::Instant, "2026-04-13T22:00:00.5Z")),
        ("c", Value::new(Kind::Time, "10:00:00")),
        ("z", Value::NULL),
        ("f", true.into()),
        ("j", Value::new(Kind::Json, "[1]")),
    ]);
    let mut corpus: Vec<_> = SEEDS.iter().map(|it| (*it).to_owned()).collect();
    assert!(SEEDS.iter().all(|it| try_out(it, &record)));
    let (mut tried, mut accepted) = (0, 0);
    while tried < 20_000 || Instant::now() < end {
        let parent = random.usize(..corpus.len());
        let text = mutate(&mut random, &corpus[parent], &words);
        let verdict = catch_unwind(AssertUnwindSafe(|| try_out(&text, &record)));
        tried += 1;
        if verdict.unwrap_or_else(|_| panic!("the input was {text:?}")) && text.len() < 400 {
            accepted += 1;
            corpus.push(text);
            if corpus.len() > 300 {
                corpus.swap_remove(random.usize(SEEDS.len()..300));
            }
        }
    }
    println!("{tried} inputs, of which {accepted} were expressions");
    assert!(accepted > 500);
}
