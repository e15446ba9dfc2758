//! Random expressions give what PostgreSQL gives, both for typed values and for a CSV file's text.
//! `ROWCALL_SEED` chooses other ones.

use fastrand::Rng;
use rowcall_testkit::{Project, on_databases};
use serde_json::value::RawValue;

use crate::chunk_support::chunk;

on_databases!([postgres]: random_expressions_agree_with_postgresql);

const EXPRESSIONS: usize = 600;
const ROWS: usize = 30;

/// The forms of each type. `#` and a letter stand for an expression of that type. Behind `=>` is
/// PostgreSQL's spelling, where the languages are meant to differ. Of each type's forms, those on
/// the first line have no parts.
const GRAMMAR: [(char, &str); 6] = [
    ('I', "0; 1; 2; 3; 5; -1; -2; 13"),
    (
        'N',
        "a; b; c; a; b; c; 0.5; 2.50; -0.125; 100.0; 0.0; 99999999999.999999
        #N + #N; #N - #N; #N * #N; (#N + #N); (#N - #N); - (#N); #N * #I; abs(#N); sign(#N)
        round(#N); round(#N, #I); trunc(#N, #I); floor(#N); ceil(#N)
        (#N) % nullif(#N, 0); mod(#N, nullif(#N, 0)); div(#N, nullif(#N, 0))
        round((#N) / nullif(#N, 0), #I) => round((#N)::numeric(400, 200) / nullif(#N, 0), #I)
        round(#N + (#N) / 7, 3) => round(#N + (#N)::numeric(400, 200) / 7, 3)
        power(#N, 3) => (select x * x * x from (select #N as x) q)
        coalesce(#N, #N); nullif(#N, #N); greatest(#N, #N); least(#N, #N, #N)
        case when #B then #N else #N end; case #N when #N then #N when 0 then #N end
        cast(round(#N, 1) as decimal(300, 2)); cast(length(#T) as numeric); cast(#D - #D as numeric)
        cast(position(#T in #T) as numeric); cast(strpos(#T, 'b') as numeric)
        extract(year from #D); extract(quarter from #D); extract(month from #S); extract(day from #S)
        extract(week from #D); extract(isoyear from #D); extract(dow from #D); extract(isodow from #D)
        extract(doy from #D); extract(hour from #S); extract(minute from #S)
        round(extract(second from #S), 6); round(extract(epoch from #S), 6)",
    ),
    (
        'T',
        "s; t; s; t; 'a'; 'b,'; ' '; ''; 'It''s'; '中b'
        #T || #T; (#T || (#N)); concat(#T, #N, #D); upper(#T); lower(#T); trim(#T); ltrim(#T); rtrim(#T, #T)
        trim(both #T from #T); trim(leading 'a' from #T)
        substr(#T, #I); substr(#T, #I, 3); substring(#T from #I for 2); left(#T, #I); right(#T, #I)
        lpad(left(#T, 6), 6, #T); rpad(left(#T, 4), 4); replace(#T, #T, #T); translate(#T, #T, #T)
        split_part(#T, #T, 2); split_part(#T, ',', -1); cast(#N as text); cast(#S as text)
        to_char(#S, 'YYYY-MM-DD\"T\"HH24:MI:SS.MS'); to_char(#D, 'Dy DD Mon YY, DDD')
        to_char(#S, 'HH12 AM US'); coalesce(#T, #T); nullif(#T, 'a'); case when #B then #T end",
    ),
    (
        'D',
        "cast(d as date); e::date; date '2024-02-29'; date '2026-12-31'
        (#D + #I); (#I + #D); (#D - #I); cast(#S as date); coalesce(#D, #D); greatest(#D, #D)
        cast(#D + interval '1 month' as date); cast(#D - interval '3' year as date)
        cast(#D + interval '2 weeks' as date); cast(date_trunc('quarter', #D) as date)
        cast(date_trunc('week', #D) as date); make_date(2024, 2, 28)
        add_months(#D, #I) => (#D + #I * interval '1 month')::date
        last_day(#D) => (date_trunc('month', #D) + interval '1 month -1 day')::date
        to_date(to_char(#D, 'DD.MM.YYYY'), 'DD.MM.YYYY'); case when #B then #D else #D end",
    ),
    (
        'S',
        "cast(m as timestamp); timestamp '2026-01-31 23:59:59.25'
        cast(#D as timestamp); (#S + interval '13 months'); (#S - interval '36 hours')
        (#D + interval '90 minutes'); (#S + interval '1' second); least(#S, #S)
        date_trunc('year', #S); date_trunc('month', #S); date_trunc('day', #S); date_trunc('hour', #S)
        date_trunc('minute', #S); date_trunc('second', #S)",
    ),
    (
        'B',
        "cast(f as boolean); true; false
        #N = #N; #N < #N; #N <= #N; #N > #N; #N >= #N; #D < #D; #D = #D; #S >= #D; #S > '2025-06-01'
        #N != #N => #N is distinct from #N; #N is not distinct from #N
        #T = 'a'; cast(#T as text) = #T; cast(#T as text) < #T => (#T) collate \"C\" < #T
        #B and #B; #B or #B; not #B; (#B or #B); (#B) = (#B); (#B) is true; (#B) is not false
        #N is null; #T is not null; #T is empty => coalesce(#T, '') = ''; starts_with(#T, #T)
        #N between #N and #N; #D not between #D and #D; #N in (#N, #N, 0); #T in ('a', '', 'ab')
        #N not in (0, 0.5) => coalesce(#N not in (0, 0.5), true)
        #T like '*a?*' => coalesce(#T, '') like '%a_%'; #T not ilike 'a*' => coalesce(#T, '') not ilike 'a%'
        coalesce(#B, #B)",
    ),
];

/// An expression of a type, as Rowcall and as PostgreSQL spell it.
fn generate(random: &mut Rng, letter: char, depth: u32) -> [String; 2] {
    let (_, forms) = GRAMMAR.iter().find(|it| it.0 == letter).expect("a type");
    let (leaves, others) = forms.split_once('\n').unwrap_or((forms, forms));
    let forms = if depth == 0 || random.u8(..6) == 0 { leaves } else { others };
    let forms: Vec<_> = forms.split([';', '\n']).map(str::trim).collect();
    let form = forms[random.usize(..forms.len())];
    let spellings: [&str; 2] = form.split_once(" => ").unwrap_or((form, form)).into();
    let letters = spellings[0].split('#').skip(1).flat_map(|it| it.chars().next());
    let parts: Vec<_> = letters.map(|it| generate(random, it, depth.saturating_sub(1))).collect();
    [0, 1].map(|side| {
        let mut pieces = spellings[side].split('#');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.zip(&parts).fold(start, |text, (piece, part)| text + &part[side] + &piece[1..])
    })
}

fn random_row(random: &mut Rng, id: usize) -> String {
    let value = |column| match column {
        _ if random.u8(..7) == 0 => "NULL".to_owned(),
        'N' => {
            let (digits, sign) =
                ([1, 1, 3, 6, 17, 30][random.usize(..6)], ["", "-"][random.usize(..2)]);
            let units: String = (0..digits)
                .flat_map(|_| random.choice(['0', '0', '1', '2', '5', '5', '9']))
                .collect();
            format!("{sign}{units}e-{}", random.u8(..5))
        }
        'T' => {
            let letters = (0..random.u8(..7))
                .flat_map(|_| random.choice(['a', 'a', 'b', 'A', 'B', ' ', ',', '中']));
            format!("'{}'", letters.collect::<String>())
        }
        'D' => format!(
            "date '2023-12-31' + {}",
            random.choice([0, 31, 60, 366, 900]).unwrap_or(0) + random.i32(-1..2)
        ),
        'S' => format!(
            "timestamp '2024-01-01' + {} * interval '1 millisecond'",
            random.u64(..90_000_000_000)
        ),
        _ => random.bool().to_string(),
    };
    format!("({id}, {})", "NNNTTDDSB".chars().map(value).collect::<Vec<_>>().join(", "))
}

/// A value of a JSON object as text, in which a number keeps its scale.
fn texts(object: &str) -> std::collections::HashMap<String, Option<String>> {
    let values: std::collections::HashMap<String, &RawValue> =
        serde_json::from_str(object).expect("an object");
    let text = |raw: &str| serde_json::from_str(raw).unwrap_or_else(|_| Some(raw.to_owned()));
    values.into_iter().map(|(name, value)| (name, text(value.get()))).collect()
}

fn random_expressions_agree_with_postgresql(p: &Project) {
    let seed = std::env::var("ROWCALL_SEED").map_or(1, |it| it.parse().expect("a number"));
    let mut random = Rng::with_seed(seed);
    let rows: Vec<_> = (0..ROWS).map(|id| random_row(&mut random, id)).collect();
    p.sql(&format!(
        "CREATE TABLE v (id INT PRIMARY KEY, a NUMERIC, b NUMERIC, c NUMERIC, s TEXT, t TEXT, \
         d DATE, e DATE, m TIMESTAMP, f BOOLEAN); INSERT INTO v VALUES {}",
        rows.join(", ")
    ));
    let letters = "NNNTTBBDS".chars().cycle().take(EXPRESSIONS);
    let expressions: Vec<_> = letters.map(|it| generate(&mut random, it, 3)).collect();
    let list = |each: fn(usize, &[String; 2]) -> String| -> Vec<_> {
        expressions.iter().enumerate().map(|(index, it)| each(index, it)).collect()
    };
    let fields = list(|index, it| format!("x{index} = {:?}", it[0])).join(", ");
    let computing = format!(
        "processors = [{{ kind = 'compute', fields = {{ {fields} }} }}]\n\
         writer = {{ kind = 'jsonl', path = 'out.jsonl' }}"
    );
    let query = "reader = { kind = 'sql', sql = 'select * from v', key = 'id' }";
    chunk(p, "EXPORT", &format!("{query}\nwriter = {{ kind = 'csv', path = 'v.csv' }}"));
    chunk(p, "TYPED", &format!("{query}\n{computing}"));
    let file = "reader = { kind = 'csv', path = 'v.csv', trim = false, skip_last = 0 }";
    chunk(p, "TEXT", &format!("{file}\n{computing}"));
    let columns = list(|index, it| format!("({})::text AS x{index}", it[1])).join(", ");
    let right = p
        .rows(&format!("SELECT row_to_json(q)::text FROM (SELECT {columns} FROM v ORDER BY id) q"));
    p.serve();
    assert_eq!(p.run("export", "EXPORT", ""), "COMPLETED");
    for task in ["TYPED", "TEXT"] {
        assert_eq!(p.run(task, task, ""), "COMPLETED");
        let (found, mut values) = (p.read("out.jsonl"), 0);
        assert_eq!(found.lines().count(), ROWS);
        for ((found, right), row) in found.lines().map(texts).zip(&right).zip(&rows) {
            for (name, right) in texts(right) {
                let [expression, _] = &expressions[name[1..].parse::<usize>().expect("an index")];
                assert_eq!(found[&name], right, "{task}, seed {seed}: {expression} for {row}");
                values += usize::from(right.is_some());
            }
        }
        assert!(values > EXPRESSIONS * ROWS / 2, "most values must not be NULL");
    }
}
