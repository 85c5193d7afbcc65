"""Take the README's pictures from real runs. Needs Chromium or Chrome on the PATH."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

HERE = Path(__file__).resolve().parent
TEAM = "optimize gpt2.yaml --gpu 4050 --gpu 3060-ti --gpu t4"
LINES = 12  # the assumptions follow


def gpufit(arguments: str) -> str:
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}
    command = [sys.executable, "-m", "gpufit", *arguments.split()]
    return subprocess.check_output(command, env=environment, encoding="utf-8")


def photograph(page: str, name: str, size: str, *flags: str) -> None:
    browser = shutil.which("chromium") or shutil.which("google-chrome") or sys.exit(__doc__)
    quiet = ["--headless", "--hide-scrollbars", "--disable-background-networking"]
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    where = [f"--window-size={size}", f"--screenshot={HERE / name}", Path(page).resolve().as_uri()]
    subprocess.run([browser, *quiet, *as_root, *flags, *where], check=True, capture_output=True)


def main() -> None:
    shutil.copy(HERE.parent.parent / "sample_configs" / "gpt2.yaml", ".")
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text(f"$ gpufit {TEAM}", "bold"))
    console.print(Text.from_ansi("\n".join(gpufit(TEAM).splitlines()[:LINES])))
    console.save_html("terminal.html", theme=MONOKAI)
    photograph("terminal.html", "terminal.png", "800,285", "--force-device-scale-factor=2")

    gpufit("optimize gpt2.yaml --gpu 4050 --report fit.html")
    photograph("fit.html", "report-light.png", "1020,1205")
    photograph("fit.html", "report-dark.png", "1020,1205", "--force-dark-mode")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
        os.chdir(HERE)
