"""What a script knows at one point of its course."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from gpufit.documents.shell.words import Word, as_array, either, known, unknown


@dataclass
class Scope:
    """The script is taken to be run with no arguments. Its environment is unknown."""

    script: Path
    variables: dict[str, Word] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    local: set[str] = field(default_factory=set)
    arguments: list[Word] = field(default_factory=list)  # of the function that is being called
    folder: str = "."  # to which it has moved, from wherever it was started
    has_ended: bool = False

    def get(self, name: str) -> Word | None:
        """The value of a variable, or None if the script has not set it."""
        if name in ("0", "BASH_SOURCE"):
            return known(str(self.script.absolute()))
        if name.isdecimal():
            return next(iter(self.arguments[int(name[:9]) - 1 :]), None)
        if name in ("@", "*"):
            return as_array(self.arguments)
        if name == "#":
            return known(str(len(self.arguments)))
        return known(self.folder) if name == "PWD" else self.variables.get(name)

    def copy(self) -> Scope:
        return replace(self, variables={**self.variables}, exported={*self.exported})

    def called_with(self, arguments: list[Word]) -> Scope:
        return replace(self.copy(), arguments=arguments, local=set())

    def returned_to(self, caller: Scope) -> Scope:
        variables = {
            name: value for name, value in self.variables.items() if name not in self.local
        }
        hidden = {name: value for name, value in caller.variables.items() if name in self.local}
        return replace(
            self, variables=variables | hidden, arguments=caller.arguments, local=caller.local
        )

    def merged(self, other: Scope) -> Scope:
        """What is known after two branches, of which either may have been taken."""
        if self.has_ended or other.has_ended:
            return other if self.has_ended else self
        variables = {
            name: either(
                *(scope.variables.get(name, unknown(f"${name}")) for scope in (self, other))
            )
            for name in self.variables | other.variables
        }
        return replace(self, variables=variables, exported=self.exported | other.exported)
