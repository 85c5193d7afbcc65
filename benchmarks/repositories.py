"""Run 15 public training repositories, unmodified, on the virtual GPU.

    python benchmarks/repositories.py --list
    python benchmarks/repositories.py CHECKOUTS --python ENV/bin/python [--only nanoGPT trl]

CHECKOUTS holds each repository as OWNER+NAME, at the commit that --list gives. ENV has the packages
that it names. A repository that needs other versions finds them in LIBRARIES/OWNER+NAME. The data
is made up, which takes NumPy and Pillow here. Three models' configs come from the Hugging Face hub.

An entry passes if its verdict is "fits" or "too_big", from the virtual GPU, and no file was left or
changed in the checkout, the data, the home folder or the temporary folder.
"""

import argparse
import csv
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from training_repositories.recipes import RECIPES

CHOSEN = Path(__file__).parent / "training_repositories" / "chosen.tsv"
GPUFIT = Path(sysconfig.get_path("scripts"), "gpufit")
GOAL = 12
# These would lead a program's caches out of the home folder, where nobody looks for changes.
CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")


@dataclass(frozen=True)
class Result:
    answer: dict  # gpufit's JSON
    touched: list[Path]
    seconds: float

    @property
    def failure(self) -> str | None:
        if self.touched:
            return f"{len(self.touched)} files left or changed, such as {self.touched[0]}"
        if error := self.answer.get("error"):
            return error["message"]
        if self.answer["basis"] != "virtual" or self.answer["verdict"] not in ("fits", "too_big"):
            return "\n".join(self.answer["warnings"]) or "not verified on the virtual GPU"
        return None


def listing(folders: list[Path]) -> dict[Path, tuple[int, ...]]:
    """Return all that is in the folders. No program can put back a file's time of change."""
    found = {path: path.lstat() for folder in folders for path in folder.rglob("*")}
    return {
        path: (stat.st_mode,) if path.is_dir() else (stat.st_mode, stat.st_size, stat.st_ctime_ns)
        for path, stat in found.items()
    }


def environment(repository: str, scratch: Path, options: argparse.Namespace) -> dict[str, str]:
    recipe, name = RECIPES[repository], repository.replace("/", "+")
    imports = [
        recipe.source and options.checkouts / name / recipe.source,
        options.libraries and options.libraries / name,
        os.environ.get("PYTHONPATH"),
    ]
    return {
        **{key: value for key, value in os.environ.items() if key not in CACHE_VARIABLES},
        **{key: value.format(data=scratch / "data") for key, value in recipe.environment.items()},
        "PATH": f"{options.python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(str(folder) for folder in imports if folder),
        "HOME": str(scratch / "home"),
        "TMPDIR": str(scratch / "tmp"),
        "GPUFIT_CACHE_DIR": str(scratch / "cache"),
    }


def estimate(repository: str, scratch: Path, options: argparse.Namespace) -> Result:
    recipe, checkout = RECIPES[repository], options.checkouts / repository.replace("/", "+")
    watched = [scratch / name for name in ("data", "home", "tmp")]
    for folder in watched:
        folder.mkdir()
    if recipe.write_data:
        recipe.write_data(scratch / "data", checkout)
    command = [GPUFIT, "estimate", "--gpu", options.gpu, "--json", "--virtual"]
    if options.timeout:
        command += ["--timeout", options.timeout]
    if recipe.gpus > 1:
        command += ["--num-gpus", str(recipe.gpus)]
    command += ["--", *(word.format(data=scratch / "data") for word in shlex.split(recipe.command))]

    before, started = listing([checkout, *watched]), time.perf_counter()
    process = subprocess.run(
        command,
        cwd=checkout / recipe.folder,
        env=environment(repository, scratch, options),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    seconds, after = time.perf_counter() - started, listing([checkout, *watched])
    try:
        answer = json.loads(process.stdout)
    except json.JSONDecodeError:
        answer = {"error": {"message": f"gpufit printed no JSON:\n{process.stderr}"}}
    return Result(answer, sorted({path for path, _ in before.items() ^ after.items()}), seconds)


def table_row(*cells: object) -> str:
    return "{:40}{:11}{:12}{:9}{:>8}  {:12}{:>7}  {}".format(*map(str, cells))


def result_cells(result: Result) -> list[object]:
    answer = result.answer
    return [
        answer.get("verdict", "error"),
        answer.get("basis", "-"),
        f"{answer['memory']['required_mib']:,.0f}" if answer.get("memory") else "-",
        evaluation(answer),
        round(result.seconds),
        len(result.touched),
    ]


def evaluation(answer: dict) -> str:
    if answer.get("basis") != "virtual":
        return "-"
    seen = any(line.startswith("An evaluation was seen") for line in answer["assumptions"])
    return "seen" if seen else "not seen"


def parse_options() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).absolute()  # not resolved: a virtual environment's Python is a link

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("checkouts", nargs="?", type=absolute, metavar="CHECKOUTS")
    task.add_argument("--list", action="store_true", help="show commits, commands and packages")
    parser.add_argument("--python", type=absolute, default=sys.executable)
    parser.add_argument("--libraries", type=absolute)
    parser.add_argument("--gpu", default="a100")
    parser.add_argument("--timeout", metavar="SECONDS", help="passed on to gpufit")
    names = [repository.split("/")[1] for repository in RECIPES]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--answers", type=absolute, help="a folder for gpufit's whole answers")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    rows = csv.DictReader(CHOSEN.read_text().splitlines(), delimiter="\t")
    entries = [row for row in rows if row["repository"].split("/")[1] in options.only]
    if options.list:
        for entry in entries:
            recipe = RECIPES[entry["repository"]]
            print(*entry.values())
            print(f"  in {recipe.folder}:", *recipe.command.split())
            print("  needs: torch numpy", *recipe.packages.split())
        return 0
    for entry in entries:
        if not (checkout := options.checkouts / entry["repository"].replace("/", "+")).is_dir():
            sys.exit(f"{checkout} is missing. Check out commit {entry['commit']} there.")

    failures = {}
    heads = "repository kind verdict basis MiB evaluation seconds".split()
    print(table_row(*heads, "files changed"))
    for entry in entries:
        repository = entry["repository"]
        with tempfile.TemporaryDirectory() as scratch:
            result = estimate(repository, Path(scratch), options)
        print(table_row(repository, entry["kind"], *result_cells(result)), flush=True)
        if result.failure:
            failures[repository] = result.failure
        if options.answers:
            options.answers.mkdir(parents=True, exist_ok=True)
            path = options.answers / f"{repository.split('/')[1]}.json"
            path.write_text(json.dumps(result.answer, indent=2))
    for repository, reason in failures.items():
        print(f"\n{repository}: {reason}")
    passed, goal = len(entries) - len(failures), min(GOAL, len(entries))
    print(f"\n{passed} of {len(entries)} are verified and left no file. The goal is {goal}.")
    return int(passed < goal)


if __name__ == "__main__":
    sys.exit(main())
