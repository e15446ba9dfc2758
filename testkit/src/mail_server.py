"""An SMTP server for the tests. It keeps each mail as JSON, as Python's own parser reads it.

Its argument is "starttls", "implicit" or "none". While the file `hang-up` exists, it keeps a mail
and closes the connection without an answer. While `refuse` exists, it refuses every message.
"""

import asyncio
import email
import email.policy
import json
import ssl
import sys
from pathlib import Path
from typing import Any

from aiosmtpd.smtp import SMTP, AuthResult


class Handler:
    async def handle_RCPT(
        self, _server: Any, _session: Any, envelope: Any, to: str, _: Any
    ) -> str:
        if to.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(to)
        return "250 OK"

    async def handle_DATA(self, server: Any, _session: Any, envelope: Any) -> str:
        if Path("refuse").exists():
            return "554 Not tonight"
        message: Any = email.message_from_bytes(
            envelope.content, policy=email.policy.default
        )
        files = message.iter_attachments()
        mail = {
            "recipients": envelope.rcpt_tos,
            "headers": {name.lower(): str(value) for name, value in message.items()},
            "text": message.get_body().get_content(),
            "files": {
                it.get_filename(): list(it.get_payload(decode=True)) for it in files
            },
        }
        record(mail)
        if Path("hang-up").exists():
            server.transport.abort()
        return "250 Queued"


def record(mail: dict[str, Any]) -> None:
    with Path("mails").open("a") as mails:
        print(json.dumps(mail), file=mails)


def authenticate(*arguments: Any) -> Any:
    return AuthResult(success=arguments[4].password == b"hunter2", handled=False)


async def serve(mode: str) -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("server.pem", "server.key")

    def session() -> Any:
        return SMTP(
            Handler(),
            hostname="localhost",
            tls_context=tls if mode == "starttls" else None,
            require_starttls=mode == "starttls",
            auth_required=mode == "starttls",
            auth_require_tls=mode == "starttls",
            authenticator=authenticate,
        )

    loop = asyncio.get_running_loop()
    server = await loop.create_server(
        session, "127.0.0.1", 0, ssl=tls if mode == "implicit" else None
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve(sys.argv[1]))
