"""An author's own wording of the context, as a sandboxed Jinja2 template.

Whatever a template prints is written as JSON, unless it is the sidecar's own text. So a user's
words stay inside quotes on one line, whichever filters they went through.
"""

import json
from collections.abc import Collection
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from statelatch_sidecar.policy.problems import suggest


class Verbatim(str):
    """A name or a description from the policy, which is printed as it is."""

    # The sandbox gives their results the type of the text that they fill in.
    format = format_map = None  # type: ignore[assignment]


def quoted(value: object) -> str:
    """Return JSON with none of the characters that a model could take for the end of a line."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _printed(value: object) -> str:
    return str(value) if isinstance(value, Verbatim | jinja2.Undefined) else quoted(value)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a member to an attribute, so that `facts.items` can be a fact."""
        is_member = isinstance(obj, dict) and attribute in obj
        return obj[attribute] if is_member else super().getattr(obj, attribute)


_ENVIRONMENT = _Environment(
    undefined=jinja2.StrictUndefined, finalize=_printed, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.globals.clear()
# These print without passing `finalize`, rewrite its quotes, or read other files.
_REFUSED: Any = (
    nodes.ScopedEvalContextModifier,
    nodes.FilterBlock,
    nodes.CallBlock,
    nodes.Include,
    nodes.Extends,
    nodes.Import,
    nodes.FromImport,
)


def compile_context_template(text: str, names: Collection[str], facts: Collection[str]) -> Any:
    """Compile a template that may use these names and facts.

    Raises `ValueError`, whose text says what is wrong.
    """
    try:
        tree = _ENVIRONMENT.parse(text)
        if refused := tree.find(_REFUSED):
            raise ValueError(f"line {refused.lineno} of the template: this tag is not available")
        for name in sorted(meta.find_undeclared_variables(tree) - set(names)):
            raise ValueError(f"the template has the unknown name `{name}`; {suggest(name, names)}")
        for use in tree.find_all(nodes.Getattr):
            of_facts = isinstance(use.node, nodes.Name) and use.node.name == "facts"
            if of_facts and use.attr not in facts and not hasattr(dict, use.attr):
                problem = f"unknown fact `{use.attr}`; {suggest(use.attr, facts)}"
                raise ValueError(f"line {use.lineno} of the template: {problem}")
        return _ENVIRONMENT.from_string(text)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None
    except (SyntaxError, RecursionError):
        # Jinja2 compiles a template to Python, which has limits of its own.
        raise ValueError("the template nests too deeply") from None
