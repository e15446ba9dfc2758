//! Totals that have no label, are rounded, or stand at the top, in small files and in large ones.

use super::reading::{CSV, JSONL, gzip, utf16};
use super::structure::{FIXED, assert_refused, csv, read};

const ITEMS: &str = "A,10.50\nB,20.25\nC,30.00\n";

#[test]
fn a_total_of_rounded_items_is_refused() {
    for rows in ["A,10.33\nB,10.33\nC,10.33\nTotal,31\n", "A,1033\nB,2033\nSumme,3067\n"] {
        assert_refused(csv("", &format!("shop,amount\n{rows}")), "skip_last = 1 ");
    }
    for last in ["Total,60.85", "D,60.76"] {
        assert_eq!(csv("", &format!("shop,amount\n{ITEMS}{last}\n")).split('|').count(), 4);
    }
    assert!(csv("", "fuel,litres\nShell,10\nBP,12\nTotal,23\n").ends_with("litres=23"));
}

#[test]
fn a_total_needs_no_label() {
    for last in [",60.75", "All shops,60.75", "Germany,60.75", "Saldo,60.75", ",60.76"] {
        assert_refused(csv("", &format!("shop,amount\n{ITEMS}{last}\n")), "skip_last = 1 ");
    }
    assert_refused(csv("", "a,b,c\n01,A,10.00\n02,B,20.50\n04,C,7\nZ,3,37.50\n"), "skip_last = 1 ");
    for ordinary in [
        "account,amount\nNet,100\nVAT,19\nBank,119\n",
        "item,qty\nA,1\nB,2\nC,3\nD,6\n",
        "day,amount\n2026-04-01,10.50\n2026-04-02,20.25\n2026-04-03,30\n2026-04-04,60.75\n",
        "text,amount\nA,10.25\nB,-10.25\nC,7.75\nD,7.75\n",
        "text,amount\nOpening balance,0\nA,10\nB,-10\n",
    ] {
        let read = csv("", ordinary);
        assert_eq!(read.split('|').count() + 1, ordinary.lines().count(), "{read}");
    }
}

#[test]
fn a_trailer_with_a_count_and_a_sum_is_refused() {
    let short = "type,account,amount\nD,1001,50.10\nD,1002,51.20\nT,2,101.30\n";
    assert_refused(csv("", short), "skip_last = 1 ");
    for pairs in [10, 3000] {
        let rows = "D,70001,50.00\nD,70002,-50.01\n".repeat(pairs);
        let trailer = format!("TRL,{},-{}.{:02}", 2 * pairs, pairs / 100, pairs % 100);
        assert_refused(
            csv("", &format!("type,account,amount\n{rows}{trailer}\n")),
            "skip_last = 1 ",
        );
    }
    assert!(csv("", "id,amount\n0,50.10\n1,51.20\n2,101.30\n").ends_with("amount=101.30"));
}

#[test]
fn a_total_at_the_top_is_refused_with_advice_that_works() {
    for first in ["Total,60.75", ",60.75", "World,60.75"] {
        let text = format!("shop,amount\n{first}\n{ITEMS}");
        assert_refused(csv("", &text), "line 2: it looks like a row of totals");
        assert_refused(csv("", &text), "skip_lines = 2 ");
        let advised = ", skip_lines = 2, header = false, fields = ['shop', 'amount']";
        assert_eq!(csv(advised, &text).split('|').count(), 3);
        assert_eq!(csv(", skip_last = 0", &text).split('|').count(), 4);
    }
}

#[test]
fn a_product_with_a_small_quantity_is_no_total() {
    let last = |rows: &str| csv("", &format!("name,qty\n{rows}"));
    assert!(last("Aquafresh,1\nSensodyne,1\nColgate Total,2\n").ends_with("Total qty=2"));
    assert_refused(last("North,1\nNorth,1\nNorth Total,2\n"), "skip_last = 1 ");
    assert_refused(last("A,1\nB,1\nC,1\nD,2\nNorth Total,5\n"), "skip_last = 1 ");
}

#[test]
fn a_large_files_total_is_refused_before_its_first_record() {
    let line = |keys: &str, name: &str, sum: u32| match keys {
        JSONL => format!("{{\"name\":\"{name}\",\"sum\":{sum}}}\n"),
        _ if keys.starts_with(CSV) => format!("\"{name}\",{sum}\n"),
        _ if keys.contains("record_bytes") => format!("{name:6}{sum:5}"),
        _ => format!("{name:6}{sum:5}\n"),
    };
    let fixed = FIXED.replace("width = 3", "width = 5");
    for keys in [CSV, JSONL, &fixed, &format!("{fixed}, record_bytes = 11")] {
        let (head, rows) =
            (if keys == CSV { "name,sum\n" } else { "" }, line(keys, "Ann", 3).repeat(6000));
        for name in ["Total", "", "Bob"] {
            let total = line(keys, name, 18_000);
            for (text, advice) in [
                (format!("{head}{rows}{total}"), "skip_last = 1 "),
                (format!("{head}{total}{rows}"), "skip_lines"),
            ] {
                let mut files = vec![text.clone().into_bytes(), gzip(text.as_bytes())];
                files.extend((keys == CSV).then(|| utf16(&text, u16::to_le_bytes)));
                for file in files {
                    let read = read(keys, &[format!("{head}{rows}").as_bytes(), &file]);
                    assert!(read.starts_with("1, line") && read.contains(advice), "{read:.300}");
                }
            }
        }
        let text = format!("{head}{rows}{}", line(keys, "Total", 50_000));
        assert_eq!(read(keys, &[text.as_bytes()]).split('|').count(), 6001);
    }
}
