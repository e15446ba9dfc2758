//! Calendars, from TOML and from CSV files as people keep them.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

on_every_database!(a_schedule_and_its_calendar_come_back_as_they_went_in);
on_databases!([sqlite]: untidy_files_give_the_same_days, doubtful_files_are_refused);

fn days(p: &Project) -> Vec<String> {
    p.rows("SELECT day, working FROM bt_calendars WHERE calendar = 'bank' ORDER BY day")
}

fn a_schedule_and_its_calendar_come_back_as_they_went_in(p: &Project) {
    p.write(
        "m.toml",
        "[maps.m.steps]\na = { task = 'NOOP' }\n\
         [schedules.s]\nmap = 'm'\ncron = '0 22 * * *'\ncalendar = 'bank'\ndayrule = 'next'\n\
         [calendars.bank]\nrest_days = ['Friday', 'sat']\nholidays = { 2026-10-01 = '国庆节', 2027-01-03 = '' }\n\
         working_days = [2026-10-02]",
    );
    assert_mentions(
        &p.rowcall(&["apply", "m.toml"]).ok(),
        &["Applied 1 schedule: s", "Applied 1 calendar: bank"],
    );
    p.rowcall(&["schedules", "s", "--disable"]).ok();
    p.write("copy.toml", p.rowcall(&["export", "m"]).ok());
    assert_mentions(&p.read("copy.toml"), &["2026-10-01 = \"国庆节\"", "enabled = false"]);
    for file in ["m.toml", "copy.toml"] {
        assert_mentions(&p.rowcall(&["apply", file]).ok(), &["Nothing to change"]);
    }
    let planned = p
        .rowcall(&["backfill", "s", "--from", "2026-09-30", "--to", "2026-10-04", "--dry-run"])
        .ok();
    assert_eq!(
        planned.lines().map(|it| &it[2..12]).collect::<Vec<_>>(),
        ["2026-09-30", "2026-10-02", "2026-10-04"]
    );

    p.write("bank.csv", "date\n2027-01-02\n2027-01-04\n");
    p.rowcall(&["apply", "bank.csv"]).ok();
    assert_eq!(
        days(p),
        ["2026-10-01|0", "2026-10-02|1", "2027-01-02|0", "2027-01-04|0", "FRI|0", "SAT|0", "SUN|1"]
    );
}

fn untidy_files_give_the_same_days(p: &Project) {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files: [Vec<u8>; 9] = [
        "calendar,day,working,description\nbank,2027-02-03,0,a\nbank,2027-02-04,0,a\nbank,2027-02-14,1,b\n".into(),
        "\u{feff}Holidays 2027\r\n\r\nDate;Day;Name;Is Holiday\r\n03.02.2027;Wed;a;Yes\r\n;;;\r\n04.02.2027;Thu;a;yes\r\n14.02.2027;Sun;b;No\r\n".into(),
        "2/3/2027,holiday\n2/4/2027,Holiday\n2/14/2027,Make-up day\n".into(),
        "From,To,Type\n3 Feb 2027,4 Feb 2027,off\n\"Feb 14, 2027\",,workday\n".into(),
        "序号,日期,类型\n1,2027年2月3日,休\n2,2027年2月4日,休\n3,2027年2月14日,班\n".into(),
        "Datum;Arbeitstag\n03.02.2027;nein\n04.02.2027;Nein\n14.02.2027;ja\n".into(),
        "Date;Jour férié\n03/02/2027;oui\n04/02/2027;oui\n14/02/2027;non\n".into(),
        "Datum;Tag;Art\n03.02.2027;Mi;Feiertag\n04.02.2027;Do;frei\n14.02.2027;So;Arbeitstag\n".into(),
        utf16("\u{feff}DATE\tWORKING\n20270203\t\n20270204\t\n20270214\tx\n"),
    ];
    for (number, file) in files.iter().enumerate() {
        p.sql("DELETE FROM bt_calendars");
        p.write("bank.csv", file);
        p.rowcall(&["apply", "bank.csv"]).ok();
        assert_eq!(days(p), ["2027-02-03|0", "2027-02-04|0", "2027-02-14|1"], "file {number}");
    }
}

fn doubtful_files_are_refused(p: &Project) {
    for (file, cause) in [
        (
            "date\n03/04/2027\n",
            "bank.csv:2: '03/04/2027': it may be 2027-04-03 or 2027-03-04; name the file in [calendars.NAME], and give that a date_format",
        ),
        (
            "date\n2027-01-01\n2027-01-02\n2027-02-30\n",
            "bank.csv:4: '2027-02-30': there is no such day",
        ),
        (
            "date,observed\n2027-12-25,2027-12-27\n",
            "both the column 'date' and the column 'observed' hold dates",
        ),
        ("date,flag\n2027-01-01,1\n", "the column 'flag' may say either"),
        ("Datum;Kein Arbeitstag\n16.01.2027;ja\n", "'Kein Arbeitstag' may say either"),
        ("Datum;Arbeitstag\n16.01.2027;halb\n", "'halb' does not say whether"),
        ("16.01.2027;ja\n", "column 2 may say either"),
        ("Päivä;Työpäivä\n16.01.2027;Kyllä\n", "'Työpäivä' may say either"),
        ("Tarih;Mesai\n16.01.2027;evet\n18.01.2027;hayır\n", "'Mesai' may say either"),
        ("date,type\n2027-01-16,W\n2027-01-18,H\n", "'type' may say either"),
        ("date,name\n2027-02-14,春节补班\n", "looks like a working day"),
        ("date,working\n2027-01-01,0\n2027/1/1,1\n", "bank.csv:2 says the opposite of 2027-01-01"),
        (
            "2027-13-01,a\n2027-01-01,b\n2027-01-02,c\n",
            "bank.csv:1: '2027-13-01': there is no such day",
        ),
        (
            "date,type\n2027-01-01,Holiday\n2027-01-02,Working Saturday\n",
            "looks like a working day",
        ),
        ("date,holiday\n2027-01-01,New Year\n2027-01-02,\n2027-01-03,\n", "is mostly empty"),
        ("date,days\n2027-01-01,7\n", "may count days"),
        ("name\nNew Year\n", "no column holds dates"),
    ] {
        p.write("bank.csv", file);
        assert_mentions(&p.rowcall(&["apply", "bank.csv"]).exits(1), &[cause]);
        assert_eq!(p.count("bt_calendars"), 0);
    }
}
