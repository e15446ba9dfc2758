//! Mutates copybooks and their records.

use fastrand::Rng;
use rowcall_record::is_number;

use super::copybooks::CARDS;
use super::files::{ORDER, TYPED, TYPES, with_rdws};
use super::*;
use crate::Kind;
use crate::formats::tests::seeds::{mutate, seeds};

const NUMBERS: &str =
    "01 R.\n05 A PIC S9(3)V9 LEADING.\n05 B PIC S9(4)PP COMP-3.\n05 C PIC S9(9) COMP-5 SYNC.
    05 D PIC $$,$$9.99CR.\n05 E COMP-2.\n05 F PIC S9(37) COMP.\n05 G PIC X(4).";

const WORDS: &str = "01 05 10 49 66 88 . , ' \" ( ) - *> \n \t é PIC OCCURS TO DEPENDING ON N OF REDEFINES \
                     FILLER SYNC COMP COMP-1 COMP-3 COMP-5 SIGN LEADING SEPARATE VALUE BLANK ZERO 0 \
                     4294967295 99999 9(38) P(37) X(16777216) S V Z * + CR $ B /";

/// `round` returns the number of good records, of which some rounds must have some and others none.
fn fuzz(rounds: u64, mut round: impl FnMut(&mut Rng) -> usize) {
    let (mut tried, mut accepted) = (0, 0);
    for seed in seeds(rounds) {
        accepted += usize::from(round(&mut Rng::with_seed(seed)) > 0);
        tried += 1;
    }
    println!("{tried} inputs, of which {accepted} had good records");
    assert!(0 < accepted && accepted < tried);
}

/// Reads all records, and checks that each good one has all its fields, with well-formed numbers.
fn count_good(copybook: &[u8], keys: &str, data: &[u8]) -> usize {
    let (folder, keys) = (with_copybook(copybook, data), all_keys(keys));
    let check = || {
        if let Err(error) =
            with_config(folder.path(), &format!("{keys}, path = '*'"), ReaderPlan::new)
        {
            assert!(error.cause.contains(".cpy") || error.cause.contains("record"), "{error}");
            return 0;
        }
        let Ok(mut reader) = try_reader(&folder, &keys) else { return 0 };
        let (mut goes_on, mut good) = (reader.open(None).is_ok(), 0);
        while goes_on {
            let mut record = Record::new();
            let read = reader.read(&mut record);
            goes_on = read.as_ref().map_or_else(crate::Fault::is_bad, |it| *it);
            if read == Ok(true) {
                assert_eq!(record.row.len(), record.shape.names.len());
                assert!(record.row.iter().all(|it| it.kind != Kind::Number || is_number(it.text)));
                good += 1;
            }
        }
        good
    };
    std::panic::catch_unwind(check).unwrap_or_else(|_| {
        panic!("{keys}\n{}\n{}", String::from_utf8_lossy(copybook), hex::encode(data))
    })
}

fn samples() -> [(&'static str, String, Vec<u8>); 4] {
    let numbers =
        ebcdic(&format!("J234<01234d>-<fffffffe>   $12.50CR<4110000000000000{:032}>Ann ", 1));
    [
        (
            CARDS,
            "encoding = 'utf-8', record_format = 'lines'".into(),
            b"07-Ann-\n08-Bob-\n".to_vec(),
        ),
        (NUMBERS, format!("{EBCDIC}, floats = 'ibm'"), numbers.repeat(300)),
        (
            ORDER,
            format!("{EBCDIC}, record_format = 'rdw'"),
            with_rdws(&["1aa<1c>Rio", "0Ulm", "2aa<1c>bb<2d>Ely"], 4),
        ),
        (TYPED, TYPES.into(), ebcdic("H1231 D01<00150c>C02<00050d>T<00100c>  ")),
    ]
}

#[test]
fn fuzzed_copybooks_give_fields_or_a_fault() {
    let words = WORDS.split(' ').flat_map(|it| [it.to_owned(), format!(" {it} ")]);
    let (samples, words) = (samples(), words.collect::<Vec<_>>());
    let pieces: Vec<_> = words.iter().map(String::as_str).collect();
    fuzz(2000, |random| {
        let (copybook, keys, data) = &samples[random.usize(..samples.len())];
        let mut copybook = copybook.as_bytes().to_vec();
        mutate(&mut copybook, random, &pieces);
        count_good(&copybook, keys, data)
    });
}

#[test]
fn fuzzed_cobol_records_give_values_or_a_fault() {
    let samples = samples();
    assert!(samples.iter().all(|it| count_good(it.0.as_bytes(), &it.1, &it.2) > 1));
    fuzz(300, |random| {
        let (copybook, keys, mut data) = samples[random.usize(..samples.len())].clone();
        if random.bool() {
            mutate(&mut data, random, &["\0\0", "@@", "\n"]);
        }
        // Damage that keeps the length gets past the checks of the file, and reaches the fields.
        for _ in 0..data.len() / 200 {
            let (at, byte) =
                (random.usize(..data.len()), [0, 0x40, 0xff, random.u8(..)][random.usize(..4)]);
            data[at..].iter_mut().take(random.usize(1..12)).for_each(|it| *it = byte);
        }
        count_good(copybook.as_bytes(), &keys, &data)
    });
}
