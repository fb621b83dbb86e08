"""Loading a policy's `functions`. Their types are checked at each call: see `expansion`."""

import re
from graphlib import CycleError, TopologicalSorter

from statelatch_sidecar.policy import cel
from statelatch_sidecar.policy.expressions.expansion import Function
from statelatch_sidecar.policy.expressions.namespace import RESERVED, TAKEN_BY_CEL, Namespace
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node

_BUILT_IN = {*TAKEN_BY_CEL, *cel.ADDED_FUNCTIONS, "duration", "has", "matches", "size", "timestamp"}


def load_functions(node: Node, names: Namespace) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for signature, body in node.mapping().items():
        if not re.fullmatch(grammar.SIGNATURE_PATTERN, signature):
            problem = "expected a name and its parameters, as in `within(amount, limit)`"
            body.key.fail(f"{problem}; inside `{{…}}`, put one that has a comma in quotes")
            continue
        name, *parameters = re.findall(r"\w+", signature)
        if name in _BUILT_IN:
            body.key.fail(f"`{name}` already has a meaning in expressions; choose another name")
        elif name in functions:
            problem = f"`{name}` is already declared at {functions[name].node.key.place()}"
            body.key.fail(f"{problem}; remove or rename one")
        else:
            functions[name] = Function(name, tuple(parameters), body, names.parse(body))
            if problem := _parameter_problem(functions[name]):
                body.key.fail(problem)
                functions[name] = functions[name]._replace(body=None)
    _refuse_recursion(functions)
    return functions


def _parameter_problem(function: Function) -> str:
    """Say what is wrong with the parameters. An unused one would leave its argument unchecked."""
    for parameter in function.parameters:
        if parameter in RESERVED:
            return f"`{parameter}` already has a meaning in expressions; choose another name"
        if function.parameters.count(parameter) > 1:
            return f"the parameter `{parameter}` is given twice; rename one"
        if function.body and parameter not in function.body.names.values():
            return f"`{function.name}` never uses its parameter `{parameter}`; remove it"
    return ""


def _refuse_recursion(functions: dict[str, Function]) -> None:
    """Note each cycle of calls, and take the bodies from the functions in it."""
    while True:
        calls = {
            name: [call.name for call in function.body.calls.values()]
            for name, function in functions.items()
            if function.body
        }
        try:
            return TopologicalSorter(calls).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
        problem = f"the function `{cycle[0]}` calls itself: {' → '.join(cycle)}"
        functions[cycle[0]].node.key.fail(problem)
        for name in cycle:
            functions[name] = functions[name]._replace(body=None)
