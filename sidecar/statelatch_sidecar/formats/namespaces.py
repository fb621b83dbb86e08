"""The name of a tool that belongs to a namespace, which tells it from its namesakes in others."""

from collections.abc import Collection


def qualified_name(namespace: str | None, name: str) -> str:
    """`crm.refund` for the tool `refund` of the namespace `crm`, as the OpenAI Agents SDK has it.

    OpenAI gives a deferred tool that has no namespace its own name for one.
    """
    return f"{namespace}.{name}" if namespace and namespace != name else name


def action_name(namespace: str, name: str, actions: Collection[str]) -> str:
    """The action that a call to a tool of a namespace asks for.

    That is the tool's bare name, unless the policy tells tools of that name apart by namespace.
    """
    if not namespace or not any(action.endswith(f".{name}") for action in actions):
        return name
    return qualified_name(namespace, name)
