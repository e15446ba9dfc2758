"""Adds a fee to each payment. Rowcall sends a record a line, and wants one line back."""

import json
import sys
from decimal import Decimal, InvalidOperation

Record = dict[str, str | int | None]


def process(record: Record) -> Record | str | None:
    """Returns the record to write, None to filter it out, or why it is bad."""
    try:
        amount = Decimal(record["amount"] or "")
    except InvalidOperation:
        return f"{record['amount']!r} is no amount"
    if amount == 0:
        return None
    return record | {"fee": str(round(amount * Decimal("0.015"), 2))}


for line in sys.stdin:
    print(json.dumps(process(json.loads(line))), flush=True)
