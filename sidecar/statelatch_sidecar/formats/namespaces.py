"""The name of a tool that belongs to a namespace, which tells it from its namesakes in others."""


def qualified_name(namespace: str | None, name: str) -> str:
    """`crm.refund` for the tool `refund` of the namespace `crm`, as the OpenAI Agents SDK has it.

    OpenAI gives a deferred tool that has no namespace its own name for one.
    """
    return f"{namespace}.{name}" if namespace and namespace != name else name
