"""Read and rewrite public launch scripts, Python configs and notebooks.

    python benchmarks/inputs.py FOLDER [--list held_out|development]

FOLDER holds each repository of the list in public_inputs/ as OWNER+NAME, at the listed commit. It
is only read. A row is right if `gpufit inspect` gives its batch, accumulation and length; not read
if gpufit refuses the file or lacks a number; and misread if any number is wrong. The copy that
`gpufit optimize` writes may differ from the original only by the changes that it lists. A
listed change needs no edit of its own if it follows an edited variable and `inspect` confirms it.

gpufit was developed on the files of `development`. Those of `held_out` were chosen and labelled
before it was run on any of them, from other repositories. Both were chosen by one rule:

1. Well-known training repositories were each given one kind of file. Those of a kind were sorted
   by the SHA-256 of OWNER/NAME and dealt to the lists in turn. Four that other benchmarks use went
   to development: nanoGPT, minimind, cleanrl and trl.
2. A repository's candidates are its files of that kind, outside tests, that mention a batch, a
   base config, a trainer's arguments or a backward pass, sorted by the SHA-256 of OWNER/NAME/PATH.
3. A candidate counts if it starts or configures one training run, with one batch size that a
   reader can work out from it and the files that it names. Each repository gave its first, then
   its second, until the kind had its share. Some had none. Only development has third files.

The labels are model-labelled, for a run with no arguments and no environment:

- micro_batch: the samples in one forward pass on one GPU, as written.
- accumulation: as written, or what a total batch and the script's GPUs imply; otherwise 1.
- seq_len: the cap on a sample's tokens, whichever text it applies to. Where two parts have caps and
  the whole has none, it is the source's, or the completion's if the model generates that.

An empty label means that there is no such value, and ? that the files do not tell it. Any number
is a misreading of either.
"""

import argparse
import csv
import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

LISTS = Path(__file__).parent / "public_inputs"
GPUFIT = Path(sysconfig.get_path("scripts"), "gpufit")
GOAL_PERCENT = 90
LABELS = ("micro_batch", "accumulation", "seq_len")
BATCHES = ("micro_batch", "accumulation", "global_batch", "eval_batch")
# Inspect gives these as the file has them. It has its own names for precisions and optimizers.
LITERAL_SETTINGS = (*BATCHES, "seq_len", "layers")
SUFFIXES = set(".sh .bash .slurm .sbatch .env .py .json .yaml .yml .toml .ini .cfg .conf".split())

# A notebook is compared as its JSON, in which a line's end is written \n.
TOKEN = re.compile(r"\\n|[\w.-]+|[ \t]+|\r\n|.", re.DOTALL)
SEPARATORS = re.compile(r"""(\\[nrt]|[\s\\,:="'()\[\]{}])*""")
ASSIGNMENT = re.compile(r"""[\s"]*(?:export )?(\w+) *=([^#]*)""")
SYNTAX_WORDS = ("dict", "default", "no")  # dict(key=1), default=True, --no-key

Span = tuple[int, int, int, int]  # start and end in the original's tokens, then in the copy's


@dataclass
class Result:
    reading: str = "not read"
    values: list[object] = field(default_factory=lambda: [None] * len(LABELS))
    copied: bool = False
    refusal: str = ""
    faults: list[str] = field(default_factory=list)


def words(text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", re.sub(r"\\[nrt]", " ", text).lower()))


def value_words(value: object) -> Counter[str]:
    return Counter() if value is None else words(json.dumps(value, ensure_ascii=False))


def name_words(change: dict) -> Counter[str]:
    return words(change["key"].split(".")[-1])


def is_expression(text: str) -> bool:
    """Tell a variable or a calculation from a number, and from a value with its neighbours."""
    if re.fullmatch(r"""[\s\\"'\d.-]*""", text) or re.search(r"\n|\\n|\s#|\s--\w", text):
        return False
    while (outer := re.sub(r"[(\[{][^()\[\]{}]*[)\]}]", "x", text)) != text:
        text = outer
    return text == text.strip() and not re.search(r"[()\[\]{},;:=]", text)


def take_entry(found: Counter[str], key: str, value: object) -> bool:
    """Take a key and its value out of the words, if they are there. A flag needs no value."""
    *parents, name = key.split(".")
    needed = words(name) + (Counter() if isinstance(value, bool) else value_words(value))
    if value is None or not needed <= found:
        return False
    found -= words(" ".join([*parents, *parents, name])) + value_words(value)  # a = dict(a, b=1)
    return True


def changes_behind(old: str, new: str, changes: list[dict]) -> list[dict]:
    """Return the changes that together turn `old` into `new`, or none if anything is left over."""
    while old[:1] == new[:1] == " ":
        old, new = old[1:], new[1:]
    if len(changes) > 1 and not old.endswith(","):
        new = new.removesuffix(",")  # a last argument, until another change adds one
    for change in changes:  # a list of devices that loses its end
        if old and not new and f"{change['new']}{old}" == change["old"]:
            return [change]
    removed, added, used = words(old), words(new), []
    for change in sorted(changes, key=lambda change: -len(change["key"])):
        if name_words(change) <= removed & added and not isinstance(change["new"], bool):
            continue  # the key stayed, so the separators around it must stay too
        taken = [
            take_entry(removed, change["key"], change["old"]),
            take_entry(added, change["key"], change["new"]),
        ]
        if any(taken):
            used.append(change)
    has_syntax = bool(used) or any(word in added for word in SYNTAX_WORDS)
    for word in SYNTAX_WORDS:
        del added[word], removed[word]

    def is_plain(text: str) -> bool:
        rest = re.sub(r"\\[nrt]|[\w./-]", "", text)
        return bool(SEPARATORS.fullmatch(rest)) if has_syntax else not rest.strip("\\\"'")

    if not is_plain(new):
        return []
    if not removed and not added:
        return used if is_plain(old) else []
    for change in changes:
        if change in used or added != value_words(change["new"]):
            continue
        was_value = removed == value_words(change["old"]) or (has_syntax and not removed)
        if (was_value and is_plain(old)) or is_expression(old):
            return [*used, change]
    return []


def differences(old: list[str], new: list[str]) -> list[Span]:
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    return [(a, b, c, d) for kind, a, b, c, d in matcher.get_opcodes() if kind != "equal"]


def widenings(spans: list[Span]) -> Iterator[tuple[int, Span]]:
    """Yield stretches that begin with the first span, and how many spans each covers.

    One edit can come out in pieces, as where 5 * 8 becomes 8 and the 8 seems to have stayed.
    """
    old_start, _, new_start, _ = spans[0]
    for count, (_, old_end, _, new_end) in enumerate(spans[:8], 1):
        room = spans[count][0] - old_end if count < len(spans) else 2
        for left, right in product(
            range(min(2, old_start, new_start) + 1), range(min(2, room) + 1)
        ):
            yield count, (old_start - left, old_end + right, new_start - left, new_end + right)


def stray_in_lines(old_text: str, new_text: str, changes: list[dict], tag: str) -> list[str]:
    """Return what no change accounts for. Each change is used once, and leaves `changes`."""
    old, new = TOKEN.findall(old_text), TOKEN.findall(new_text)
    spans, strays, keys_moved = differences(old, new), [], False
    while spans:
        for count, (a, b, c, d) in widenings(spans):
            before, after = "".join(old[a:b]), "".join(new[c:d])
            used = changes_behind(before, after, changes)
            if used or (tag in after and after.replace(tag, "") == before):  # names another copy
                keys_moved |= any(
                    name_words(change) <= words(f"{before} {after}") for change in used
                )
                changes[:] = [change for change in changes if change not in used]
                del spans[:count]
                break
        else:
            a, b, c, d = spans.pop(0)
            strays.append(("".join(old[a:b]), "".join(new[c:d])))
    # The comma or backslash that goes with a key can lie apart from it, as before a comment.
    return [
        f"{before[:60]!r} became {after[:60]!r}"
        for before, after in strays
        if not (keys_moved and not (before and after) and is_joint(before + after))
    ]


def is_joint(text: str) -> bool:
    return bool(SEPARATORS.fullmatch(text)) and ("," in text or "\\" in text)


def stray_bytes(original: bytes, copy: bytes, changes: list[dict], tag: str) -> list[str]:
    old, new = (
        [line.decode(errors="surrogateescape") for line in content.splitlines(keepends=True)]
        for content in (original, copy)
    )
    return [
        stray
        for a, b, c, d in differences(old, new)
        for stray in stray_in_lines("".join(old[a:b]), "".join(new[c:d]), changes, tag)
    ]


def contents(folder: Path) -> dict[Path, bytes]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_bytes() for name in names if ".gpufit" not in name.parts}


def follows_an_edit(change: dict, original: bytes, copy: bytes) -> bool:
    """Tell whether the key's value is written in terms of a variable whose assignment was edited.

    So it is in `eval_batch=BATCH`, and in `--steps $((64 / B))`.
    """
    old, new = (re.split(r"\\n|\n", text.decode(errors="replace")) for text in (original, copy))
    edited = [line for _, _, c, d in differences(old, new) for line in new[c:d]]
    names = {found[1] for line in edited if (found := ASSIGNMENT.match(line))}
    assignments = [found.groups() for line in new if (found := ASSIGNMENT.match(line))]
    for name, value in assignments:
        if names & set(re.findall(r"\w+", value)):
            names.add(name)
    key = re.sub(r"\\?[_-]", "[_-]", re.escape(change["key"].split(".")[-1]))
    # The value ends at a comma, a comment or the next flag.
    stated = re.compile(rf"""(?<!\w){key}[\\"']*[ =:]+((?:(?! --)[^,#])*)""")
    values = (value for line in new for value in stated.findall(line.partition("#")[0]))
    return any(names & set(re.findall(r"\w+", value)) for value in values)


def is_confirmed(change: dict, settings: dict) -> bool:
    """Tell whether `inspect` finds the change's new value under its key."""
    stated = [
        (settings[name]["key"], settings[name]["value"])
        for name in settings.keys() & LITERAL_SETTINGS
    ]
    return (change["key"], change["new"]) in stated


def file_faults(
    before: dict[Path, bytes], after: dict[Path, bytes], plan: dict, settings: dict
) -> list[str]:
    """Return what the plan does not account for. `settings` are those of the copy."""
    faults = [f"{name} was changed" for name in before if after.get(name) != before[name]]
    changes, pairs = list(plan.get("changes", [])), []
    # What a copy's name adds to its original's, such as _t4_optimized.
    tag = Path(plan.get("output") or "").stem.removeprefix(Path(plan.get("config", "")).stem)
    for name in sorted(after.keys() - before.keys()):
        original = name.with_name(name.name.replace(tag, ""))
        if original not in before:
            faults.append(f"{name} was left, and is no copy")
            continue
        pairs.append((before[original], after[name]))
        strays = stray_bytes(*pairs[-1], changes, tag)
        faults += [f"{name.name}: {stray}" for stray in strays]
    if plan.get("output"):
        faults += [
            f"the change of {change['key']} is in no copy"
            for change in changes
            if not (
                is_confirmed(change, settings)
                and any(follows_an_edit(change, *pair) for pair in pairs)
            )
        ]
    return faults


def value_faults(original: dict, copy: dict, changes: list[dict]) -> list[str]:
    """Return where the copy's settings are not what the changes promise."""
    faults = [
        f"the copy's {name} is {copy[name]['value']}, not {change['new']}"
        for name, change in product(LITERAL_SETTINGS, changes)
        if change["new"] is not None
        and change["key"] == (copy[name]["key"] or original[name]["key"])
        and str(copy[name]["value"]) != str(change["new"])
    ]
    same = all(original[name]["value"] == copy[name]["value"] for name in BATCHES)
    if same and any(change["lever"] == "batch" for change in changes):
        faults.append("the copy's batches are those of the original")
    return faults


def reading_of(labels: list[str], values: list[object]) -> str:
    numbers = [value if type(value) in (int, float) else None for value in values]
    expected = [int(label) if label.isdigit() else None for label in labels]
    if any(number not in (None, label) for number, label in zip(numbers, expected, strict=True)):
        return "misread"
    return "right" if numbers == expected else "not read"


def copy_sources(checkout: Path, path: Path, target: Path) -> None:
    for source in checkout.rglob("*"):
        name = source.relative_to(checkout)
        if (name == path or name.suffix in SUFFIXES) and source.is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target / name)


def check(row: dict[str, str], checkout: Path, scratch: Path) -> Result:
    root, result = scratch / checkout.name, Result()

    def gpufit(*arguments: str) -> dict:
        process = subprocess.run(
            [GPUFIT, *arguments, "--json"],
            cwd=root,
            env={**os.environ, "GPUFIT_CACHE_DIR": str(scratch / "cache")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        try:
            answer = json.loads(process.stdout)
        except json.JSONDecodeError:
            answer = {"error": {"message": process.stderr.strip().rpartition("\n")[2]}}
        if "error" in answer and (process.returncode != 2 or not process.stdout):
            result.faults.append(f"{arguments[0]} failed: {answer['error']['message']}")
        return answer

    copy_sources(checkout, Path(row["path"]), root)
    before = contents(root)
    answer = gpufit("inspect", row["path"])
    if settings := answer.get("settings"):
        result.values = [settings[name]["value"] for name in LABELS]
        result.reading = reading_of([row[name] for name in LABELS], result.values)

    plan = gpufit("optimize", row["path"], "--gpu", "4050", "--strategy", "rules")
    if error := answer.get("error") or plan.get("error"):
        result.refusal = error["message"].partition("\n")[0]
    after, result.copied = contents(root), bool(plan.get("output"))
    copied_settings = gpufit("inspect", plan["output"]).get("settings") if result.copied else None
    result.faults += file_faults(before, after, plan, copied_settings or {})
    if result.copied:
        if settings and copied_settings:
            result.faults += value_faults(settings, copied_settings, plan["changes"])
        else:
            result.faults.append("inspect refuses the original or its copy")
    return result


def report(row: dict[str, str], result: Result) -> None:
    labels = "/".join(row[name] or "-" for name in LABELS)
    values = "/".join("-" if value is None else str(value) for value in result.values)
    copy = "FAULTY" if result.faults else "clean" if result.copied else "none"
    print(table_row(result.reading, labels, values, copy, f"{row['repository']} {row['path']}"))
    for line in filter(None, [result.refusal, *result.faults]):
        print(f"    {line}")
    sys.stdout.flush()


def table_row(*cells: str) -> str:
    return "{:9} {:13} {:13} {:7} {}".format(*cells)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--list", choices=["held_out", "development"], default="held_out")
    parser.add_argument("--only", default="", metavar="TEXT", help="in a repository, path or kind")
    options = parser.parse_args()

    lines = (LISTS / f"{options.list}.tsv").read_text(encoding="utf-8").splitlines()
    rows = [
        (row, options.folder / row["repository"].replace("/", "+"))
        for row in csv.DictReader(lines, delimiter="\t")
        if any(options.only in row[column] for column in ("repository", "path", "kind"))
    ]
    if not rows:
        sys.exit(f"No row of {options.list} has {options.only}.")
    for row, checkout in rows:
        if not (checkout / row["path"]).is_file():
            sys.exit(f"{checkout / row['path']} is missing. Check out commit {row['commit']}.")

    results = []
    print(table_row("reading", "labels", "gpufit", "copy", "file"))
    for row, checkout in rows:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(check(row, checkout, Path(scratch)))
        report(row, results[-1])
    counts = Counter(result.reading for result in results)
    copies = sum(result.copied for result in results)
    faulty = sum(bool(result.faults) for result in results)
    print(
        f"\nOf {len(rows)} files, {counts['right']} are right ({counts['right'] / len(rows):.0%}), "
        f"{counts['not read']} not read and {counts['misread']} misread. "
        f"{copies} got a copy, and {faulty} had stray bytes or another fault.\n"
        f"The goal is {GOAL_PERCENT}% right, with no misreading and no fault."
    )
    for at, name in enumerate(LABELS):
        pairs = zip(rows, results, strict=True)
        alone = Counter(reading_of([row[name]], [one.values[at]]) for (row, _), one in pairs)
        print(f"{name} alone: {alone['right']} right, {alone['misread']} misread.")
    too_few = 100 * counts["right"] < GOAL_PERCENT * len(rows)
    return int(too_few or counts["misread"] > 0 or faulty > 0)


if __name__ == "__main__":
    sys.exit(main())
