"""Writes the same payments in any of the formats that the benchmark reads."""

import sys
import zipfile
from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

import duckdb

FIRST_DAY = date(2026, 1, 1)
CURRENCIES = ["EUR", "GBP", "USD"]


class Payment(NamedTuple):
    id: int
    cents: int
    account: str
    payee: str
    booked: date
    ccy: str
    remittance: str

    def amount(self) -> str:
        return f"{self.cents // 100}.{self.cents % 100:02}"


def payments(count: int) -> Iterator[Payment]:
    """bench/src/formats.rs checks the ids, the amounts and the remittances by the same formulas."""
    for n in range(1, count + 1):
        party = n * 31 % 20011
        yield Payment(
            n,
            n * 7919 % 1000003,
            f"DE{party * 1000003:020}",
            f"Customer {party} Ltd",
            FIRST_DAY + timedelta(n % 365),
            CURRENCIES[n % 3],
            f"Invoice {n} with thanks",
        )


def cobol(count: int, path: str) -> None:
    with open(path, "wb") as file:
        for it in payments(count):
            text = (
                f"{it.account}{it.payee:35}{it.booked:%Y%m%d}{it.ccy}{it.remittance:71}"
            )
            numbers = bytes.fromhex(f"{it.id:08x}{it.cents:013}c")
            file.write(numbers + text.encode("cp037"))


def xml(count: int, path: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(
            '<?xml version="1.0" encoding="UTF-8"?>\n'
            '<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02">\n'
            "<BkToCstmrStmt><Stmt><Id>1</Id>\n"
        )
        file.writelines(
            f"""<Ntry>
  <NtryRef>{it.id}</NtryRef>
  <Amt Ccy="{it.ccy}">{it.amount()}</Amt>
  <CdtDbtInd>DBIT</CdtDbtInd>
  <Sts>BOOK</Sts>
  <BookgDt><Dt>{it.booked}</Dt></BookgDt>
  <ValDt><Dt>{it.booked}</Dt></ValDt>
  <BkTxCd><Domn><Cd>PMNT</Cd><Fmly><Cd>ICDT</Cd><SubFmlyCd>ESCT</SubFmlyCd></Fmly></Domn></BkTxCd>
  <NtryDtls><TxDtls>
    <RltdPties>
      <Cdtr><Nm>{it.payee}</Nm></Cdtr>
      <CdtrAcct><Id><IBAN>{it.account}</IBAN></Id></CdtrAcct>
    </RltdPties>
    <RmtInf><Ustrd>{it.remittance}</Ustrd></RmtInf>
  </TxDtls></NtryDtls>
</Ntry>
"""
            for it in payments(count)
        )
        file.write("</Stmt></BkToCstmrStmt></Document>\n")


def xlsx(count: int, path: str) -> None:
    """Writes the parts as Excel does, with shared strings, and far sooner than openpyxl would."""
    root = "http://schemas.openxmlformats.org"
    main = f'xmlns="{root}/spreadsheetml/2006/main"'
    relation = f"{root}/officeDocument/2006/relationships"
    media = "application/vnd.openxmlformats-officedocument.spreadsheetml"
    strings: dict[str, int] = {}

    def cell(place: str, value: str | float | date) -> str:
        if isinstance(value, str):
            index = strings.setdefault(value, len(strings))
            return f'<c r="{place}" t="s"><v>{index}</v></c>'
        if isinstance(value, date):
            serial = (value - date(1899, 12, 30)).days
            return f'<c r="{place}" s="1"><v>{serial}</v></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    def row(number: int, *values: str | float | date) -> bytes:
        cells = (cell(f"{at}{number}", it) for at, it in zip("ABCDEFG", values))
        return f'<row r="{number}">{"".join(cells)}</row>'.encode()

    def relations(targets: dict[str, str]) -> str:
        each = (
            f'<Relationship Id="{kind}" Type="{relation}/{kind}" Target="{target}"/>'
            for kind, target in targets.items()
        )
        return f'<Relationships xmlns="{root}/package/2006/relationships">{"".join(each)}</Relationships>'

    parts = {
        "worksheet": "worksheets/sheet1.xml",
        "styles": "styles.xml",
        "sharedStrings": "sharedStrings.xml",
    }
    overrides = "".join(
        f'<Override PartName="/xl/{name}" ContentType="{media}.{kind}+xml"/>'
        for kind, name in {"sheet.main": "workbook.xml", **parts}.items()
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{root}/package/2006/content-types"><Default Extension="rels" '
            f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{overrides}</Types>',
        )
        book.writestr("_rels/.rels", relations({"officeDocument": "xl/workbook.xml"}))
        book.writestr("xl/_rels/workbook.xml.rels", relations(parts))
        book.writestr(
            "xl/workbook.xml",
            f'<workbook {main} xmlns:r="{relation}"><sheets>'
            '<sheet name="Payments" sheetId="1" r:id="worksheet"/></sheets></workbook>',
        )
        book.writestr(
            "xl/styles.xml",
            f"<styleSheet {main}><fonts><font/></fonts><fills><fill><patternFill/></fill></fills>"
            '<borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs><cellXfs count="2"><xf numFmtId="0"/>'
            '<xf numFmtId="14" applyNumberFormat="1"/></cellXfs>'
            '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
        )
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            size = f'<dimension ref="A1:G{count + 1}"/>'
            sheet.write(f"<worksheet {main}>{size}<sheetData>".encode())
            sheet.write(row(1, "id", "amount", *Payment._fields[2:]))
            for it in payments(count):
                sheet.write(row(it.id + 1, it.id, it.cents / 100, *it[2:]))
            sheet.write(b"</sheetData></worksheet>")
        texts = "".join(f"<si><t>{text}</t></si>" for text in strings)
        book.writestr("xl/sharedStrings.xml", f"<sst {main}>{texts}</sst>")


def parquet(count: int, path: str) -> None:
    """Has DuckDB's defaults: Snappy, and row groups of 122,880."""
    rows = f"""
        SELECT n AS id, (n * 7919 % 1000003 * 0.01)::DECIMAL(13, 2) AS amount,
            printf('DE%020d', n * 31 % 20011 * 1000003) AS account,
            'Customer ' || n * 31 % 20011 || ' Ltd' AS payee,
            DATE '{FIRST_DAY}' + (n % 365)::INTEGER AS booked,
            {CURRENCIES}[n % 3 + 1] AS ccy, 'Invoice ' || n || ' with thanks' AS remittance
        FROM generate_series(1, {count}) AS numbers(n)"""
    duckdb.execute(f"COPY ({rows}) TO '{path}' (FORMAT parquet)")


if __name__ == "__main__":
    _, _, workload, size, output = sys.argv
    writers = {"cobol": cobol, "xlsx": xlsx, "xml": xml, "parquet": parquet}
    writers[workload](int(size), output)
