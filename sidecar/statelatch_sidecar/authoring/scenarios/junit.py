"""Results as JUnit XML."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

# XML 1.0 has no way to write these, not even as a reference.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Case(NamedTuple):
    suite: str
    name: str
    # Empty when it passed.
    failures: Sequence[str]


def junit_xml(cases: Iterable[Case]) -> bytes:
    suites: dict[str, list[Case]] = {}
    for case in cases:
        suites.setdefault(_legal(case.suite), []).append(case)
    root = Element("testsuites")
    for name, members in suites.items():
        failed = sum(bool(case.failures) for case in members)
        counts = {"tests": str(len(members)), "failures": str(failed), "errors": "0"}
        suite = SubElement(root, "testsuite", counts, name=name)
        for case in members:
            element = SubElement(suite, "testcase", classname=name, name=_legal(case.name))
            if case.failures:
                failure = SubElement(element, "failure", message=_legal(case.failures[0]))
                failure.text = _legal("\n".join(case.failures))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _legal(text: str) -> str:
    return _FORBIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
