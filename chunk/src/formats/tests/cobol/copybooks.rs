use super::*;

pub(super) const CARDS: &str = "\
000100* A CUSTOMER, WHO'S KNOWN BY AN ID.                               CUST0001
000200 01  :TAG:-RECORD.                                                CUST0002
000300     05  ID          PIC 9(2)                                     CUST0003
000400                     VALUE IS ZERO.                               CUST0004
000500         88  IS-NEW  VALUES 1 THRU 5, 7.                          CUST0005
000600/                                                                 CUST0006
000700     EJECT                                                        CUST0007
000800     05  FILLER      PIC X VALUE 'A. 05 B PIC X. IT''S A LONG LITECUST0008
000900-        'RAL.'.                                                  CUST0009
001000D    05  DEBUGGING   PIC X(9).                                    CUST0010
001100     05  FULL-NA                                                  CUST0011
001200-        ME          PICTURE IS X(3), JUSTIFIED RIGHT.            CUST0012
001300     05              PIC X.  *> AN UNNAMED FILLER                 CUST0013
001400 66  BOTH RENAMES ID THRU FULL-NAME.                              CUST0014
001500 77  COUNTER         PIC S9(4) COMP.                              CUST0015
";

#[test]
fn a_copybook_reads_the_same_however_it_was_saved() {
    let cut = |columns: std::ops::Range<usize>, margin: &str| -> String {
        CARDS.lines().map(|it| format!("{margin}{}\n", it[columns.clone()].trim_end())).collect()
    };
    let free =
        "01 r.\n05 id pic 99. 05 filler pic x.\n*> a note\n    05 full-name pic xxx.\n05 pic x.";
    let wide =
        format!("       05 ID{:70}PIC 99.\n\t05 PIC X. 05 FULL-NAME PIC X(3). 05 PIC X.", "");
    let copybooks = [
        CARDS.into(),
        cut(6..72, "      ").into_bytes(),
        format!("\u{feff}{}\x1a", CARDS.replace('\n', "\r\n")).into_bytes(),
        CARDS.replace("LONG", "LÖÑG").chars().map(|it| it as u8).collect(),
        super::super::reading::utf16(CARDS, u16::to_le_bytes),
        Encoding::for_label("cp037").unwrap().encode_lossy(&CARDS.replace('\n', "")).into_owned(),
        free.into(),
        wide.into_bytes(),
    ];
    for (index, copybook) in copybooks.iter().enumerate() {
        assert_eq!(read(copybook, ASCII, b"07-Ann-"), ["id=7 full_name=Ann"], "copybook {index}");
    }
}

#[test]
fn what_is_wrong_or_unsupported_is_refused_with_its_line() {
    let wide = "9".repeat(39);
    for (entry, cause) in [
        ("05 B PIC N(4).", "the picture 'N(4)' is for national characters"),
        ("05 B USAGE POINTER.", "POINTER is not supported"),
        ("05 B PIC 99 COMPUTATIONAL-X.", "COMPUTATIONAL-X is not supported"),
        ("05 B PIC +9.9E+99.", "the picture '+9.9E+99' is for an external float"),
        ("COPY OTHER.", "COPY is not supported"),
        ("05 B PIC X", "the entry has no period"),
        ("88 B VALUE 1", "the entry has no period"),
        ("05 B PIC X(0).", "the picture 'X(0)' needs a number above 0"),
        ("05 B PIC 9V9V9.", "the picture '9V9V9' is no valid picture"),
        ("05 B PIC X COMP-3.", "the picture 'X' does not go with"),
        (
            &format!("05 B PIC {wide}."),
            &format!("the picture '{wide}' is over the limit of 38 digits"),
        ),
        ("05 B.", "the item has neither a picture nor items"),
        ("05 B PIC X. 10 C PIC X.", "the item has a picture, and also items"),
        ("05 B PIC X PICK.", "expected a clause such as PIC, or a period, not 'PICK'"),
        ("05 B REDEFINES C PIC X.", "it redefines C, which is not the item before it"),
        ("05 A PIC X.", "another item of its group is named A too"),
        (
            "05 B PIC X OCCURS 1 TO 5 DEPENDING ON N.",
            "the table depends on N, which is no whole number",
        ),
        ("05 B PIC X OCCURS 1 TO UNBOUNDED.", "UNBOUNDED is not supported"),
        ("05 B PIC X(9999) OCCURS 9999.", "the record is over the limit of 16 MiB"),
        (
            "05 B PIC X OCCURS 9999999.",
            "with all occurrences, the record is over the limit of 10000",
        ),
    ] {
        let lines = ["01 R.", "05 A PIC X.", entry, "05 Z PIC X."];
        let cards = lines.map(|it| format!("000100 {it:65}SEQUENCE\n")).concat();
        for copybook in [lines.join("\n"), cards] {
            assert_refused(&read(copybook, ASCII, b""), &format!(".cpy, line 3: {cause}"));
        }
    }
    assert_refused(
        &read("01 R.\n05 A PIC X(1", ASCII, b""),
        "line 2: the last entry has no period",
    );
    assert_refused(&read("      * NOTHING", ASCII, b""), "describes no record");
    assert_refused(&read(vec![b' '; 2 << 20], ASCII, b""), "over the limit of 1 MiB");
}

#[test]
fn tables_become_numbered_fields_and_equal_names_get_their_groups() {
    let copybook = "01 R. 05 OPENED. 10 YY PIC 9. 05 CLOSED. 10 YY PIC 9. 10 MM PIC 9.
                    05 ROW OCCURS 2 TIMES ASCENDING KEY IS CELL INDEXED BY I, J.
                    10 CELL PIC X OCCURS 2. 10 FILLER PIC X.";
    assert_eq!(
        read(copybook, ASCII, b"123ab-cd-"),
        ["opened_yy=1 closed_yy=2 mm=3 cell_1_1=a cell_1_2=b cell_2_1=c cell_2_2=d"]
    );
}

#[test]
fn sync_and_a_groups_clauses_are_laid_out_as_on_a_mainframe() {
    let copybook = "01 R. 05 A PIC X. 05 B PIC S9(18) COMP SYNC.
                    05 T OCCURS 2. 10 C PIC X. 10 D PIC S9(4) COMP SYNC. 10 E PIC X.
                    05 G COMP-3. 10 F PIC S9. 05 H SIGN LEADING SEPARATE. 10 I PIC S9. 10 J PIC 9.";
    assert_eq!(
        read(copybook, EBCDIC, &ebcdic("a---<0000000000000001>c-<0002>e-C-<0003>E-<4d>-56")),
        ["a=a b=1 c_1=c d_1=2 e_1=e c_2=C d_2=3 e_2=E f=-4 i=-5 j=6"]
    );
}

#[test]
fn a_redefinition_needs_a_choice_unless_it_only_shows_the_same_characters() {
    let date = "01 R. 05 D PIC 9(4). 05 FILLER REDEFINES D. 10 M PIC 99. 10 N PIC 99.";
    assert_eq!(read(date, ASCII, b"1231"), ["d=1231"]);
    assert_eq!(read(date, "encoding = 'ascii', use = 'M'", b"1231"), ["m=12 n=31"]);
    assert_eq!(read(date, "encoding = 'ascii', use = ['D', 'M']", b"1231"), ["d=1231 m=12 n=31"]);
    assert_refused(
        &read(date, "encoding = 'ascii', use = 'Q'", b""),
        "use: 'Q' is no item of .cpy",
    );
    for copybook in [
        "01 R. 05 A PIC 9(4). 05 B REDEFINES A PIC 99V99.",
        "01 R. 05 A. 10 X PIC X(4). 05 B REDEFINES A. 10 Y PIC XX. 10 Z PIC XX.",
        "01 A. 05 X PIC X(4). 01 B. 05 Y PIC X(4).",
    ] {
        assert_refused(&read(copybook, ASCII, b"1231"), "A and B describe the same bytes");
    }
}
