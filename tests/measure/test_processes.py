"""A trial ends with gpufit, however gpufit ends."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")

# A launcher with a worker in a session of its own, as torchrun's are, and an orphan whose
# environment says nothing. The worker prints, so it would notice a broken pipe.
LAUNCHER = """
import os, subprocess, sys, time
def note():
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)
if sys.argv[1] == "worker":
    try:
        note()
        while True:
            print("training")
            time.sleep(0.001)
    finally:
        open("saved", "w")
elif sys.argv[1] == "orphan":
    if not os.fork():
        note()
        time.sleep(600)
else:
    note()
    subprocess.run([sys.executable, __file__, "orphan"], env={})
    subprocess.run([sys.executable, __file__, "worker"], start_new_session=True)
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGKILL"])
def test_no_process_and_no_folder_outlives_gpufit(write, folder, name):
    run = shlex.join([sys.executable, str(write(LAUNCHER, "launcher.py")), "{config}"])
    arguments = ["search", write({"batch_size": 4}), "--device", "cpu", "--run", run]
    pids, scratch = folder / "pids", Path(os.environ["TMPDIR"])
    with subprocess.Popen(
        [sys.executable, "-m", "gpufit", *arguments],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup ignores it
    ) as process:
        started = eventually(lambda: pids.exists() and len(pids.read_text().split()) == 3)
        had_a_folder = any(scratch.glob("gpufit-*"))
        os.killpg(process.pid, signal.Signals[name])  # as a closed terminal does
    assert (started, had_a_folder) == (True, True)
    assert eventually(lambda: not any(scratch.glob("gpufit-*")))
    assert [pid for pid in map(int, pids.read_text().split()) if is_alive(pid)] == []
    assert not (folder / "saved").exists()
