"""Tool lists with namespaces. `tests/cli/test_init.py` has the other layouts."""

import json

import pytest

from statelatch_sidecar.formats.tool_lists import ToolListError, read_tool_list


def function(name):
    return {"type": "function", "name": name, "parameters": {"type": "object", "title": name}}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools)}


def read(*entries):
    return read_tool_list(json.dumps(entries).encode()).tools


def test_the_tools_of_a_namespace_are_listed_with_their_own_schemas():
    tools = read(namespace("crm", function("find"), function("refund")), function("ping"))
    assert [(tool.name, tool.namespace, tool.schema["title"]) for tool in tools] == [
        ("find", "crm", "find"),
        ("refund", "crm", "refund"),
        ("ping", "", "ping"),
    ]


def test_tools_of_one_name_are_told_apart_by_their_namespaces():
    refund = function("refund")
    tools = read(namespace("crm", refund), namespace("billing", refund), refund)
    assert [tool.name for tool in tools] == ["crm.refund", "billing.refund", "refund"]


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ([namespace("crm", function("a"), function("a"))], "tool 1.2 repeats the name `crm.a`"),
        ([namespace("crm", function("a")), function("crm.a")], "tool 2 repeats the name `crm.a`"),
        ([namespace("crm", "a")], "tool 1.1 is not an object"),
        ([{"type": "namespace", "name": "crm"}], 'needs "name" and "tools"'),
    ],
)
def test_a_bad_namespace_is_named(entries, problem):
    with pytest.raises(ToolListError, match=problem):
        read(*entries)
