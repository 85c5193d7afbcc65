"""Groups of options, which Typer lacks.

A group is a function from its options to one value. A command takes a group by having a parameter
that is annotated `Annotated[Value, group]`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command as Typer must see it: with each group's options in that group's place."""
    groups: dict[str, tuple[Callable[..., Any], list[str]]] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        group = next(filter(inspect.isfunction, get_args(parameter.annotation)), None)
        members = inspect.signature(group, eval_str=True).parameters if group else {name: parameter}
        flat += [member.replace(kind=member.KEYWORD_ONLY) for member in members.values()]
        if group:
            groups[name] = group, list(members)

    @wraps(command)
    def run(**given: Any) -> Any:
        gathered = {
            name: group(**{member: given.pop(member) for member in members})
            for name, (group, members) in groups.items()
        }
        return command(**given, **gathered)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
