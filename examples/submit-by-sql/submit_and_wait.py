"""Submits an event in a transaction of the application's, and waits for its end.

python3 submit_and_wait.py postgres://app@db/batch RPT2025 annual-report year=2025
"""

import sys
import time

import psycopg


def submit(db: psycopg.Connection, eventid: str, map_id: str, params: str) -> bool:
    """Returns False if the id was submitted before. The transaction stays usable."""
    inserted = db.execute(
        "INSERT INTO bt_events (eventid, nodemapid, params) VALUES (%s, %s, %s)"
        " ON CONFLICT DO NOTHING",
        (eventid, map_id, params),
    )
    return inserted.rowcount == 1


def wait(db: psycopg.Connection, eventid: str) -> tuple[str, str | None, str | None]:
    """Returns the status, message and outputs. Call it after the commit."""
    while True:
        with db.transaction():
            row = db.execute(
                "SELECT status, message, outputs FROM bt_eventsrunlog"
                " WHERE eventid = %s AND status NOT IN ('RUNNING', 'SUSPENDED')",
                (eventid,),
            ).fetchone()
        if row:
            return row
        time.sleep(0.5)


def main(url: str, eventid: str, map_id: str, params: str) -> int:
    with psycopg.connect(url) as db:
        with db.transaction():
            if not submit(db, eventid, map_id, params):
                print(f"{eventid} was submitted before")
            # The application's own change.
            db.execute("INSERT INTO requests (eventid) VALUES (%s)", (eventid,))
        status, message, outputs = wait(db, eventid)
    print(status, outputs if status == "COMPLETED" else message)
    return 0 if status == "COMPLETED" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
