"""Choose the format of a text, and say plainly when it is no config at all."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.documents.editor import GAP, Editor
from gpufit.documents.json_format import JsonEditor
from gpufit.documents.parsed import Parsed
from gpufit.documents.text import LINE_START, line_number, skip
from gpufit.documents.tree import no_settings

Parser = Callable[[str], Editor]

# The modules that read code, by extension. Each has a `parse(text, path, line)`.
CODE_FORMATS = {
    **dict.fromkeys(".sh .bash .zsh .slurm .sbatch .sl .job .pbs".split(), "shell"),
    ".py": "python",
    ".ipynb": "notebook",
}

_DATA_FORMATS = (".json", ".jsonc", ".toml", ".yaml", ".yml")
_SHELL_START = re.compile(r"\s*(#![^\r\n]*\b(ba|z|da|k)?sh\b|#SBATCH\b)")
_PYTHON_START = re.compile(r"#![^\r\n]*\bpython")
_CONFLICT = re.compile(rf"{LINE_START}(<{{7}}|>{{7}})(?!\S)")
_PYTHON = re.compile(rf"{LINE_START}(import \w|from [\w.]+ import |def \w+\(|class \w+[(:])")
_PASTED_SPACE = re.compile(rf"(?:{LINE_START}|[:=]) *[\xa0\udca0]")  # also as a Windows-1252 byte
_TOML_START = re.compile(r"""\[\[?[\w"'. -]+\]\]?[ \t]*[#\r\n]|[\w"'. \t-]+=""")


def parse(text: str, path: Path, line: int | None) -> Parsed:
    """The text, parsed in the format that its extension or its start suggests."""
    if conflict := _CONFLICT.search(text):
        raise GpufitError(
            "the file has git conflict markers",
            "Resolve the merge conflict and try again.",
            line=line_number(text, conflict.start()),
        )
    if language := language_of(text, path):
        parsed: Parsed = import_module(f"gpufit.documents.{language}").parse(text, path, line)
        return parsed
    editor = _parse_data(text, path.suffix.lower())
    if path.suffix in (".yaml", ".yml") and ("defaults" in editor.data or "@package" in text):
        from gpufit.documents import hydra  # slow to import, so only when needed

        return hydra.parse(editor, path)
    return editor


def language_of(text: str, path: Path) -> str | None:
    """The module that reads this code, or None for JSON, YAML and TOML."""
    suffix = path.suffix.lower()
    if suffix in CODE_FORMATS or suffix in _DATA_FORMATS:
        return CODE_FORMATS.get(suffix)
    if _SHELL_START.match(text):
        return "shell"
    return "python" if _PYTHON_START.match(text) else None


def _parse_data(text: str, suffix: str) -> Editor:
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
    return GpufitError("the file is Python code, but is not named so", "Rename it to end in .py.")
