"""Choose the format of a text, and say plainly when it is no config at all."""

from __future__ import annotations

import re
from collections.abc import Callable

from gpufit.core.errors import GpufitError
from gpufit.documents.editor import GAP, Editor
from gpufit.documents.json_format import JsonEditor
from gpufit.documents.text import LINE_START, line_number, skip
from gpufit.documents.tree import no_settings

Parser = Callable[[str], Editor]

_CONFLICT = re.compile(rf"{LINE_START}(<{{7}}|>{{7}})(?!\S)")
_PYTHON = re.compile(rf"{LINE_START}(import \w|from [\w.]+ import |def \w+\(|class \w+[(:])")
_PASTED_SPACE = re.compile(rf"(?:{LINE_START}|[:=]) *[\xa0\udca0]")  # also as a Windows-1252 byte
_TOML_START = re.compile(r"""\[\[?[\w"'. -]+\]\]?[ \t]*[#\r\n]|[\w"'. \t-]+=""")


def parse(text: str, suffix: str) -> Editor:
    """The text, parsed in the format that its extension or its start suggests."""
    if suffix == ".py":
        raise _python_file()
    if conflict := _CONFLICT.search(text):
        raise GpufitError(
            "the file has git conflict markers",
            "Resolve the merge conflict and try again.",
            line=line_number(text, conflict.start()),
        )
    start = skip(GAP, text, 0)
    if start == len(text):
        raise no_settings()
    errors = []
    for parser in _candidates(text, start, suffix):
        try:
            return _require_mapping(parser(text))
        except GpufitError as error:
            errors.append(error)
    raise _plainer_cause(text, errors[0])


def _plainer_cause(text: str, error: GpufitError) -> GpufitError:
    """A parser's complaint, or the common mistake that is behind it."""
    if _PYTHON.search(text):
        return _python_file()
    if text.lstrip().startswith("```"):
        return GpufitError(
            "the config is inside a Markdown code fence", "Remove the ``` lines.", line=error.line
        )
    if (space := _PASTED_SPACE.search(text)) and error.line:
        line = line_number(text, space.start())
        if error.line - line in (0, 1):
            return GpufitError(
                "the line has a no-break space, as text pasted from a web page often does",
                "Type the spaces on this line again.",
                line=line,
            )
    return error


def _candidates(text: str, start: int, suffix: str) -> list[Parser]:
    """The parsers to try. If all fail, the first one's complaint is the one to show."""
    in_braces = text.startswith("{", start)
    if suffix in (".json", ".jsonc"):
        return [JsonEditor]
    if suffix == ".toml":
        return [_toml]
    if suffix in (".yaml", ".yml"):
        return [_yaml, JsonEditor] if in_braces else [_yaml]
    if in_braces:
        return [JsonEditor, _yaml]
    return [_toml] if _TOML_START.match(text, start) else [_yaml]


def _yaml(text: str) -> Editor:
    from gpufit.documents.yaml_format import YamlEditor  # slow to import, so only when needed

    return YamlEditor(text)


def _toml(text: str) -> Editor:
    from gpufit.documents.toml_format import TomlEditor  # slow to import, so only when needed

    return TomlEditor(text)


def _require_mapping(editor: Editor) -> Editor:
    if isinstance(editor.root.value, dict):
        return editor
    found = "a list" if isinstance(editor.root.value, list) else "plain text or a single value"
    raise GpufitError(
        f"the file holds {found}, not a mapping of settings",
        "Give a JSON, YAML or TOML config with named settings, such as 'batch_size: 8'.",
        line=line_number(editor.text, editor.root.start),
    )


def _python_file() -> GpufitError:
    return GpufitError(
        "the file is Python code, and a config is never run",
        "Give a JSON, YAML or TOML file with the training settings.",
    )
