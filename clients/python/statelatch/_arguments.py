"""A function's arguments as an action's params, and a grant's params as arguments again."""

import dataclasses
import inspect
import json
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import partial
from inspect import Parameter
from pathlib import PurePath
from typing import Any
from uuid import UUID

from statelatch._decisions import Grant
from statelatch._errors import tool_refusal


class Arguments:
    """The arguments of one call. Those named in `injected` are the host's, and are no params."""

    def __init__(
        self,
        function: Callable[..., Any],
        injected: Collection[str],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> None:
        self._function, self._signature = function, inspect.signature(function)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self._declared = {
            name: each
            for name, each in self._signature.parameters.items()
            if each.kind is not Parameter.VAR_KEYWORD
        }
        self._takes_any = len(self._declared) < len(self._signature.parameters)
        given = {**kwargs, **{name: bound.arguments[name] for name in self._declared}}
        first = list(self._declared)[:1]
        receiver = [name for name in first if _is_receiver(function, name, given[name])]
        self.injected = {name: given.pop(name) for name in (*receiver, *injected) if name in given}
        # Defaults are proposed too, since they would run. None and a sentinel mean "absent".
        self.params: dict[str, Any] = {}
        for name, value in given.items():
            is_default = name in self._declared and value is self._declared[name].default
            try:
                if not (is_default and value is None):
                    self.params[name] = json_form(value)
            except TypeError as error:
                if not is_default:
                    advice = "if the framework supplies it, name it in `injected`"
                    raise TypeError(f"`{name}` cannot be proposed: {error}; {advice}") from None
        # A copy, so that nothing can change an argument between its check and its use.
        self._proposed = {name: deepcopy(given[name]) for name in self.params}

    def granted(self, grant: Grant) -> dict[str, object]:
        """Return the arguments that a grant makes, or raise `NoEffect` if its params do not fit.

        A default that has been proposed is among them, though the grant may lack it.
        """
        for name in grant.params:
            if name in self.injected or not (self._takes_any or name in self._declared):
                raise tool_refusal(grant.action, f"takes no `{name}`")
        # A policy may read null as absent. The default, which it has not seen, must not run then.
        values: dict[str, object] = {name: v for name, v in self.params.items() if v is None}
        for name, value in grant.params.items():
            try:
                values[name] = self._argument(name, value)
            except (ImportError, NameError, TypeError, ValueError) as error:
                raise tool_refusal(grant.action, f"refuses `{name}`") from error
        for name, each in self._declared.items():
            if name in self.params and name not in values:
                if each.default is Parameter.empty:
                    raise tool_refusal(grant.action, f"needs `{name}`")
                values[name] = each.default
        return values

    def call(self, granted: Mapping[str, object]) -> Any:
        """Call the function with what `granted` returned, and with the host's own arguments."""
        values = {**granted, **self.injected}
        positional = [
            values.pop(name, each.default)
            for name, each in self._declared.items()
            if each.kind is Parameter.POSITIONAL_ONLY
        ]
        return self._function(*positional, **values)

    def _argument(self, name: str, granted: object) -> object:
        """Return the proposed object if the grant has its value, and otherwise build a new one."""
        if name in self.params and canonical(self.params[name]) == canonical(granted):
            return self._proposed[name]
        proposed = self._proposed.get(name)
        is_plain = proposed == self.params.get(name) and not isinstance(proposed, Enum)
        if is_plain and proposed is not None:
            return granted
        try:
            from pydantic import TypeAdapter
        except ImportError:
            if is_plain:
                return granted
            raise
        hint = typing.get_type_hints(self._function, include_extras=True).get(name)
        return TypeAdapter(hint or (Any if is_plain else type(proposed))).validate_python(granted)


def canonical(value: object) -> str:
    """Return JSON text that is the same for equal values, and tells `true` from 1."""
    return json.dumps(value, sort_keys=True)


def _is_receiver(function: Callable[..., Any], name: str, value: object) -> bool:
    """Return whether a first argument is a method's own object or class, and not just named so."""
    owner = function.__qualname__.rpartition(".")[0]
    kinds = (value if isinstance(value, type) else type(value)).__mro__
    return name in ("self", "cls") and any(kind.__qualname__ == owner for kind in kinds)


def json_form(value: Any, *, built: bool = False) -> Any:
    """Return a value as JSON has it, without its own serializer, which may hide a part.

    If the value was `built` from params, what has no JSON form becomes text, and the fields that
    no param can set are left out.
    """
    convert = partial(json_form, built=built)
    if isinstance(value, Enum):
        return convert(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(convert(key)): convert(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [convert(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if hasattr(value, "get_secret_value"):
        return convert(value.get_secret_value())
    if getattr(value, "__pydantic_root_model__", False):
        return convert(value.root)
    if dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields"):
        return {
            name: convert(each)
            for name, each, default in _fields(value, settable_only=built)
            if not (each is None and default is None)
        }
    if built or type(value).__module__ == "pydantic.networks":
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _fields(value: Any, *, settable_only: bool) -> Iterator[tuple[str, object, object]]:
    """Yield the name, value and default of each field of a dataclass or a Pydantic model."""
    if dataclasses.is_dataclass(value):
        described = getattr(value, "__pydantic_fields__", {})
        for field in dataclasses.fields(value):
            if field.init or not settable_only:
                shown = _name_in_schema(field.name, described.get(field.name))
                yield shown, getattr(value, field.name), field.default
        return
    for name, field in type(value).model_fields.items():
        yield _name_in_schema(name, field), getattr(value, name), field.default
    for name, each in (value.model_extra or {}).items():
        yield name, each, Parameter.empty


def _name_in_schema(name: str, field: object) -> str:
    """Return a Pydantic field's first alias that is a plain name, or else its own name."""
    alias = getattr(field, "validation_alias", None)
    choices = getattr(alias, "choices", [alias])
    return next((each for each in choices if isinstance(each, str)), name)
