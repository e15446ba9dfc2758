"""Converts a file of payments to out.csv, with the library that a user would pick for its format.

Each function imports its own library, so that none is charged with the others' memory.
"""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

COLUMNS = ["id", "amount", "account", "payee", "booked", "ccy", "remittance"]
OUTPUT = "out.csv"

Rows = Iterator[Iterable[object]]
Conversion = Callable[[], object]


def write(rows: Rows) -> None:
    with open(OUTPUT, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(rows)


def cobol(path: str) -> Conversion:
    from coboljsonifier.config.parser_type_enum import ParseType  # type: ignore[import-untyped]
    from coboljsonifier.copybookextractor import CopybookExtractor  # type: ignore[import-untyped]
    from coboljsonifier.parser import Parser  # type: ignore[import-untyped]

    def rows() -> Rows:
        copybook = Path(__file__).parent.parent / "gnucobol/payment.cpy"
        structure = CopybookExtractor(str(copybook)).dict_book_structure
        parser = Parser(structure, ParseType.BINARY_EBCDIC).build()
        with open(path, "rb") as file:
            while record := file.read(150):
                parser.parse(record)
                yield list(parser.value.values())[: len(COLUMNS)]

    return lambda: write(rows())


def xlsx(path: str) -> Conversion:
    import openpyxl

    def rows() -> Rows:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        yield from book.worksheets[0].iter_rows(min_row=2, values_only=True)

    return lambda: write(rows())


def xml(path: str) -> Conversion:
    from lxml import etree

    namespace = "urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"
    details = "c:NtryDtls/c:TxDtls"
    fields = [
        etree.XPath(f"string({it})", namespaces={"c": namespace}, smart_strings=False)
        for it in [
            "c:NtryRef",
            "c:Amt",
            f"{details}/c:RltdPties/c:CdtrAcct/c:Id/c:IBAN",
            f"{details}/c:RltdPties/c:Cdtr/c:Nm",
            "c:BookgDt/c:Dt",
            "c:Amt/@Ccy",
            f"{details}/c:RmtInf/c:Ustrd",
        ]
    ]

    def rows() -> Rows:
        for _, entry in etree.iterparse(path, tag=f"{{{namespace}}}Ntry"):
            yield [field(entry) for field in fields]
            entry.clear()
            while entry.getprevious() is not None:
                del entry.getparent()[0]

    return lambda: write(rows())


def parquet(path: str) -> Conversion:
    import duckdb

    database = duckdb.connect(config={"threads": 1})
    return lambda: database.read_parquet(path).write_csv(OUTPUT)


if __name__ == "__main__":
    _, _, workload, size, file_name = sys.argv
    formats = {"cobol": cobol, "xlsx": xlsx, "xml": xml, "parquet": parquet}
    convert = formats[workload](file_name)
    start = time.perf_counter()
    convert()
    print(json.dumps({"per_second": int(size) / (time.perf_counter() - start)}))
