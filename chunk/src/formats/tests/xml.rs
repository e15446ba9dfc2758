//! XML: a document is read as it was meant, or refused before its first record.

use encoding_rs::{SHIFT_JIS, WINDOWS_1252};
use fastrand::Rng;

use super::reading::{drain, folder, gzip, utf16};
use super::seeds::{mutate, seeds};
use super::structure::read;
use super::*;

fn keys(record: &str, fields: &str, more: &str) -> String {
    format!("kind = 'xml', record = {record:?}, fields = {{ {fields} }}{more}")
}

fn xml(record: &str, fields: &str, more: &str, text: &str) -> String {
    read(&keys(record, fields, more), &[text.as_bytes()])
}

/// The text of each `r` in `d`.
fn texts(more: &str, bytes: impl AsRef<[u8]>) -> String {
    read(&keys("d/r", "v = '.'", more), &[bytes.as_ref()])
}

/// Asserts that the task fails before any record, with these words.
#[track_caller]
pub(super) fn assert_refused_at_once(read: String, words: &str) {
    assert!(read.starts_with('0') && read.contains(words), "no {words:?} in: {read}");
}

const STATEMENTS: &str = r#"<?xml version="1.0"?>
<c:Doc xmlns:c="urn:a" xmlns:id="urn:b"><Head><Id>M1</Id></Head>
  <Stmt id="s1"><Acct><IBAN>DE01</IBAN></Acct>
    <Ntry><c:Amt c:Ccy="EUR">1.50</c:Amt><Text>a</Text><Text> b </Text></Ntry>
    <Other><Ntry><Amt>99</Amt></Ntry></Other>
    <Ntry><Amt Ccy='CHF'>007</Amt></Ntry>
    <Note>late</Note>
  </Stmt>
  <Stmt id="s2"><Note>none</Note></Stmt>
  <Stmt><Ntry><Amt/><Text>c</Text></Ntry><Acct><IBAN>DE03</IBAN></Acct></Stmt>
  <Foot>3</Foot>
</c:Doc>"#;

fn entries(fields: &str, more: &str) -> String {
    xml("Doc/Stmt/Ntry", fields, more, STATEMENTS)
}

#[test]
fn fields_come_from_elements_attributes_and_ancestors_in_their_written_order() {
    assert_eq!(
        entries("sum = 'x:Amt', ccy = 'Amt/@Ccy', id = '../@id'", ""),
        "sum=1.50 ccy=EUR id=s1|sum=007 ccy=CHF id=s1|sum=NULL ccy=NULL id=NULL"
    );
    assert_eq!(
        entries(
            "iban = '/Doc/Stmt/Acct/IBAN', note = '../Note', m = '../../Head/Id', n = '/Doc/Foot'",
            ""
        ),
        "iban=DE01 note=late m=M1 n=3|iban=DE01 note=late m=M1 n=3|iban=DE03 note=NULL m=M1 n=3"
    );
    assert_eq!(
        entries("a = 'Text[1]', b = 'Text[2]', all = { path = 'Text', join = '+' }", ""),
        "a=a b=b all=a+b|a=NULL b=NULL all=NULL|a=c b=NULL all=c"
    );
    assert_eq!(entries(r#"chf = "Amt[@Ccy='CHF']""#, ""), "chf=NULL|chf=007|chf=NULL");
    assert_eq!(entries("all = { path = '../Ntry/Text', join = ' ' }", ""), "all=a b|all=a b|all=c");
    assert_eq!(xml("/Doc/Stmt[@id='s1']/Ntry[2]", "v = 'Amt'", "", STATEMENTS), "v=007");
    assert_eq!(xml("Doc", "v = { path = 'Stmt[3]', join = ',' }", "", STATEMENTS), "v=c,DE03");
}

#[test]
fn it_goes_on_from_every_checkpoint_and_in_partitions() {
    let folder =
        folder(&[STATEMENTS.as_bytes(), b"<Doc><Stmt/></Doc>", &gzip(STATEMENTS.as_bytes())]);
    let keys = keys("Doc/Stmt/Ntry", "v = 'Amt', note = '../Note', n = '/Doc/Foot'", "");
    let whole = check_reader(|| reader(&folder, &keys));
    assert_eq!(whole.iter().map(Record::line).collect::<Vec<_>>(), [4, 6, 10, 4, 6, 10]);
    for count in [1, 2, 4, 9] {
        let partitions = reader(&folder, &keys).0.partition(count).unwrap();
        let read = |partition| check_reader(|| reader(&folder, &keys).within(partition));
        let parts: Vec<_> = partitions.iter().flat_map(read).map(|it| values(&it)).collect();
        assert_eq!(parts, whole.iter().map(values).collect::<Vec<_>>());
    }
}

#[test]
fn only_what_has_not_been_read_may_change() {
    let (folder, keys) =
        (folder(&[b"<d><r>1</r><r>2</r><r>x</r></d>"]), keys("d/r", "v = '.'", ""));
    let mut first = reader(&folder, &keys);
    first.open(None).unwrap();
    (0..2).for_each(|_| assert!(first.read(&mut Record::new()).unwrap()));
    let (at, parts) = (first.position().unwrap(), reader(&folder, &keys).0.partition(2).unwrap());
    let rest = |text: &str| {
        std::fs::write(folder.path().join("0"), text).unwrap();
        let (mut reader, mut record) = (reader(&folder, &keys), Record::new());
        reader.open(Some(&at))?;
        reader.read(&mut record).map(|_| values(&record))
    };
    assert_eq!(rest("<d>\n <r>1</r>\n <r>2</r>\n <r>3</r></d>").unwrap(), "v=3");
    assert!(first.position().unwrap_err().to_string().contains("while the task was reading"));
    for changed in ["<d><r>1</r></d>", "<d><r>12</r><r/></d>", "<d><r>1</r><r>7</r><r>x</r></d>"] {
        assert!(rest(changed).unwrap_err().to_string().starts_with("0 has changed in the part"));
        let read = drain(reader(&folder, &keys).within(&parts[1])).concat();
        assert!(read.starts_with("0 has changed since it was cut"), "{read}");
    }
}

#[test]
fn a_path_that_matches_nothing_or_twice_is_refused() {
    assert_refused_at_once(
        entries("v = 'Text'", ""),
        "line 4: field 'v' has a second value in one Ntry",
    );
    assert_refused_at_once(entries("v = '../../Stmt/Note'", ""), "second value in one Doc");
    assert_refused_at_once(entries("v = '../Acct'", ""), "name one, as in \"../Acct/IBAN\"");
    assert_refused_at_once(entries("v = 'Amnt'", ""), "no Ntry has Amnt; did you mean 'Amt'?");
    assert_refused_at_once(entries("v = 'Amt/@ccy'", ""), "no Amt has @ccy; did you mean '@Ccy'?");
    assert_refused_at_once(entries("v = '/Doc/@id'", ""), "optional = [\"v\"]");
    assert_eq!(entries("v = 'Amnt'", ", optional = 'v'"), "v=NULL|v=NULL|v=NULL");

    let of = |record, more| xml(record, "v = 'Amt'", more, STATEMENTS);
    assert_refused_at_once(of("Doc/Stmt/Ntyr", ""), "no Stmt has Ntyr; did you mean 'Ntry'?");
    assert_eq!(of("Doc/Stmt/Absent", ", allow_empty = true"), "");
    assert_refused_at_once(of("Doc/Rpt/Ntry", ", allow_empty = true"), "no Doc has Rpt");
    assert_refused_at_once(of("Ntry", ", allow_empty = true"), "root element is Doc, not Ntry");
    assert_eq!(texts("", "<d count='0'> </d>"), "");
}

#[test]
fn a_faulty_definition_is_refused() {
    for (record, fields, more, words) in [
        ("//r", "v = '.'", "", "record must name each element"),
        ("d/*", "v = '.'", "", "record must name each element"),
        ("d/r", "", "", "fields must give each field's path"),
        ("d/r", "v = 'a//b'", "", "field 'v': 'a//b' is not a path"),
        ("d/r", "v = 'a[0]'", "", "is not a path"),
        ("d/r", "v = '@a/b'", "", "is not a path"),
        ("d/r", "v = 'a/text()'", "", "is not a path"),
        ("d/r", "v = '../../a'", "", "leads out of the root element, d"),
        ("d/r", "v = '/r/a'", "", "leads out of the root element, d"),
        ("d/r", "v = { path = 'a', jion = '' }", "", "a table with path and join"),
        ("d/r", "v = 'a', V = 'b'", "", "have the same name"),
        ("d/r", "v = 'a'", ", optional = 'w'", "optional has 'w', which is no field"),
    ] {
        let keys = keys(record, fields, &format!("{more}, path = 'a'"));
        let cause = with_config(Path::new("."), &keys, ReaderPlan::new).err().unwrap().cause;
        assert!(cause.contains(words), "{keys}: {cause}");
    }
}

#[test]
fn text_is_put_together_from_entities_and_cdata() {
    let text =
        "<d><r> A &amp;<!-- b --> <![CDATA[<&amp;>]]>&#228;&#x1D11E;<?p i?>\r\nz&#13;. </r></d>";
    assert_eq!(texts("", text), "v=A & <&amp;>ä𝄞\nz\r.");
    assert_eq!(texts(", trim = false", "<d><r> a </r><r></r></d>"), "v= a |v=NULL");
    assert_eq!(xml("d", "v = '@a'", "", "<d a='x&lt;\ny&#10;z>'/>"), "v=x< y\nz>");
}

#[test]
fn any_encoding_is_read() {
    let document = |label: &str, text: &str| {
        format!("<?xml version='1.0' encoding='{label}'?>\n<d><r>{text}</r></d>")
    };
    let latin = WINDOWS_1252.encode(&document("ISO-8859-1", "Müller")).0.into_owned();
    let wide = utf16(&document("UTF-16", "Müller"), u16::to_be_bytes);
    let marked = format!("\u{feff}{}", document("ISO-8859-1", "Müller")).into_bytes();
    let little = utf16(&document("UTF-16", "Müller"), u16::to_le_bytes);
    let misnamed = document("utf-16", "Müller").into_bytes();
    for bytes in [&latin[..], &wide, &wide[2..], &little, &little[2..], &marked, &misnamed] {
        assert_eq!(texts("", bytes), "v=Müller");
    }
    // Some character lies across two blocks.
    for long in ["", "a"].map(|start| start.to_owned() + &"表".repeat(100_000)) {
        assert!(
            texts("", SHIFT_JIS.encode(&document("Shift_JIS", &long)).0) == format!("v={long}")
        );
        assert!(texts("", document("UTF-8", &long)) == format!("v={long}"));
    }
    let undeclared = b"<d>\n<r>M\xfcller</r></d>";
    assert_refused_at_once(texts("", undeclared), "line 2: it has bytes that are not UTF-8");
    assert_eq!(texts(", encoding = 'windows-1252'", undeclared), "v=Müller");
    assert_refused_at_once(texts("", document("latin1", "Müller")), "is in UTF-8");
    assert_eq!(texts(", encoding = 'utf-8'", document("latin1", "Müller")), "v=Müller");
    assert_refused_at_once(texts("", document("martian", "a")), "no known encoding");
}

#[test]
fn a_document_that_is_not_whole_or_not_xml_is_refused() {
    let keys = keys("Doc/Stmt/Ntry", "v = 'Amt'", "");
    for length in STATEMENTS.find("<Head>").unwrap()..STATEMENTS.len() {
        let cut = &STATEMENTS.as_bytes()[..length];
        assert_refused_at_once(read(&keys, &[cut]), "has all of it arrived?");
    }
    let (deep, long) = ("<r>".repeat(300), "a".repeat(17 << 20));
    for (text, words) in [
        ("", "it is empty"),
        ("id,name\n1,a\n", "this is not XML"),
        ("<d><r>1</r></d>\n<d><r>2</r></d>", "line 2: a second document begins"),
        ("<d><r>1</r></d>x", "text follows the end"),
        ("<d><r>1</r></d></d>", "not well-formed"),
        ("<d><r>1</x></d>", "not well-formed"),
        ("<d><r>1</r><r>A & B</r></d>", "write it as &amp;"),
        ("<d><r>&nbsp;</r></d>", "XML has no entity '&nbsp;'"),
        ("<!DOCTYPE d [<!ENTITY a 'b'>]><d><r>&a;</r></d>", "it has a DTD"),
        (&format!("<d><x>{deep}"), "nested deeper than the limit of 256"),
        (&format!("<d><{}/></d>", &long[..2000]), "name is over the limit"),
        (&format!("<d><!--{long}--></d>"), "over the limit of 16 MiB"),
    ] {
        assert_refused_at_once(texts("", text), words);
    }
}

fn any_element(random: &mut Rng, depth: usize, out: &mut String) {
    const TEXTS: [&str; 8] =
        ["1", " x ", "é", "&lt;", "&#65;", "<![CDATA[<]]>", "<!--c-->", "\r\n"];
    let name = ["a", "a", "b", "n:a", "c"][random.usize(..5)];
    *out += &format!("<{name} k='{}'>", random.u8(..3));
    for _ in 0..random.usize(..5) {
        match depth < 4 && random.u8(..4) > 0 {
            true => any_element(random, depth + 1, out),
            false => *out += TEXTS[random.usize(..TEXTS.len())],
        }
    }
    *out += &format!("</{name}>");
}

type Node<'a> = roxmltree::Node<'a, 'a>;

fn children<'a>(node: Node<'a>, name: &'a str) -> impl Iterator<Item = Node<'a>> {
    node.children().filter(move |it| it.is_element() && it.tag_name().name() == name)
}

/// The runs of text between the tags in an element.
fn runs(node: Node<'_>, found: &mut Vec<String>) {
    found.push(String::new());
    for child in node.children() {
        if child.is_element() {
            runs(child, found);
            found.push(String::new());
        } else if child.is_text() {
            found.last_mut().unwrap().push_str(child.text().unwrap());
        }
    }
}

/// What the fuzz test's fields hold, by a parser that keeps the whole document.
fn by_tree(text: &str) -> Option<String> {
    let document = roxmltree::Document::parse(text).ok()?;
    let joined = |nodes: &mut dyn Iterator<Item = Node<'_>>| {
        let mut found = Vec::new();
        nodes.for_each(|node| runs(node, &mut found));
        let found: Vec<_> = found.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect();
        if found.is_empty() { "NULL".to_owned() } else { found.join("+") }
    };
    let key = |node: Option<Node<'_>>| {
        let key = node.and_then(|it| it.attribute("k")).map(str::trim);
        key.filter(|it| !it.is_empty()).unwrap_or("NULL").to_owned()
    };
    let (root, mut records) = (children(document.root(), "d").next()?, Vec::new());
    for parent in children(root, "a") {
        records.extend(children(parent, "a").map(|record| {
            format!(
                "own={} up={} top={} late={}",
                joined(&mut children(record, "a").skip(1).take(1)),
                joined(&mut children(parent, "b").filter(|it| it.attribute("k") == Some("1"))),
                key(children(root, "c").next()),
                key(children(parent, "c").next()),
            )
        }));
    }
    Some(records.join("|"))
}

#[test]
fn fuzzed_documents_read_as_a_tree_parser_reads_them() {
    let fields = r#"own = { path = 'a[2]', join = '+' }, up = { path = "../b[@k='1']", join = '+' }, top = '/d/c[1]/@k', late = '../c[1]/@k'"#;
    let keys =
        keys("d/a/a", fields, ", allow_empty = true, optional = ['own', 'up', 'top', 'late']");
    for seed in seeds(300) {
        let (mut random, mut text) = (Rng::with_seed(seed), "<d xmlns:n='urn:n'><a/>".to_owned());
        (0..random.usize(..6)).for_each(|_| any_element(&mut random, 1, &mut text));
        text += "</d>";
        assert_eq!(Some(read(&keys, &[text.as_bytes()])), by_tree(&text), "seed {seed}: {text}");

        let mut bytes = text.into_bytes();
        mutate(
            &mut bytes,
            &mut random,
            &["<", ">", "/", "&", "'", "<a/>", "]]>", "<!", "<?", "&#0;"],
        );
        let read = read(&keys, &[&bytes]);
        match str::from_utf8(&bytes).ok().and_then(by_tree) {
            Some(right) if !read.starts_with('0') => assert_eq!(read, right, "seed {seed}"),
            _ => assert!(read.is_empty() || read.starts_with(['0', 'o']), "seed {seed}: {read}"),
        }
    }
}
