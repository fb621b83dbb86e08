"""Sending a command's text over SMTP."""

import argparse
import re
import smtplib
import ssl
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from statelatch_sidecar.cli.exits import FINDING, Stop
from statelatch_sidecar.cli.options import add_setting, read_secret, variable
from statelatch_sidecar.cli.text import printable

_TIMEOUT_S = 30
_ADDRESS = re.compile(r"[\w+'-]+(\.[\w+'-]+)*@[\w-]+(\.[\w-]+)*", re.ASCII)
_SECURITY = ("starttls", "tls", "none")


class MailSettings(NamedTuple):
    """A mail server, the login for it, and the sender and recipients of a message."""

    host: str
    port: int
    security: str
    user: str
    password: str
    sender: str
    recipients: list[str]

    def send(self, subject: str, text: str) -> None:
        message = EmailMessage(SMTP.clone(cte_type="7bit"))
        # The library would decode `=?…?=` in a name, and that can spell a line break.
        message["Subject"] = printable(subject).replace("=?", "= ?")
        message["From"], message["To"] = self.sender, ", ".join(self.recipients)
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = make_msgid(domain=self.sender.partition("@")[2])
        message.set_content(text)
        try:
            with self._connect() as server:
                if self.security == "starttls":
                    server.starttls(context=ssl.create_default_context())
                if self.user:
                    server.login(self.user, self.password)
                refused = server.send_message(message, self.sender, self.recipients)
        except (OSError, UnicodeError) as error:
            why = f"cannot send mail through {self.host}:{self.port}: {error}"
            raise Stop(printable(why), FINDING) from None
        if refused:
            raise Stop(f"the mail server refused {', '.join(refused)}", FINDING)

    def _connect(self) -> smtplib.SMTP:
        if self.security == "tls":
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(self.host, self.port, timeout=_TIMEOUT_S, context=context)
        return smtplib.SMTP(self.host, self.port, timeout=_TIMEOUT_S)


def add_mail(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("mail", "Each is also a variable, as STATELATCH_MAIL_TO.")
    group.add_argument("--mail-to", action="append", metavar="ADDRESS", help="may be repeated")
    add_setting(group, "--mail-from", "ADDRESS", "the sender")
    add_setting(group, "--smtp", "HOST:PORT", "the mail server")
    add_setting(group, "--smtp-security", "MODE", "starttls, tls or none", "starttls")
    add_setting(group, "--smtp-user", "NAME", "log in as this user")
    add_setting(group, "--smtp-password-file", "FILE", "or set STATELATCH_SMTP_PASSWORD")


def read_mail(options: argparse.Namespace) -> MailSettings | None:
    recipients = options.mail_to or variable("MAIL_TO").split()
    if not recipients:
        return None
    host, _, port = options.smtp.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536 and options.mail_from):
        raise Stop("mail needs --smtp HOST:PORT and --mail-from ADDRESS")
    for address in (options.mail_from, *recipients):
        if not _ADDRESS.fullmatch(address):
            raise Stop(f"`{printable(address)}` is not one mail address, as ops@example.com")
    security, user = options.smtp_security, options.smtp_user
    if security not in _SECURITY:
        raise Stop(f"--smtp-security is `{printable(security)}`; use starttls, tls or none")
    if user and security == "none":
        raise Stop("a password is never sent in plain text; use --smtp-security starttls or tls")
    password = _password(options.smtp_password_file) if user else ""
    return MailSettings(
        host.strip("[]"), int(port), security, user, password, options.mail_from, recipients
    )


def _password(path: str) -> str:
    password = read_secret(path, "SMTP_PASSWORD").rstrip("\r\n")
    if not password:
        raise Stop("--smtp-user needs --smtp-password-file or STATELATCH_SMTP_PASSWORD")
    if not password.isascii():
        raise Stop("the SMTP password must be ASCII")
    return password
