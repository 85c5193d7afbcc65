"""A search never takes the host's memory."""

import sys

import psutil
import pytest

from gpufit import SearchOptions
from gpufit.core.units import MIB
from gpufit.measure import host
from gpufit.measure.signatures import shows_host_out_of_memory
from gpufit.measure.strategy import Search
from gpufit.measure.trial import Measurement


def test_a_flat_line_does_not_make_the_search_leap():
    tried = []

    def attempt(size):
        tried.append(size)
        return Measurement("ok" if size <= 600 else "oom", passes=1000, early=1000, fixed=1000)

    Search(range(1, 1 << 20), attempt, 1 << 30, SearchOptions()).run()
    assert tried[:4] == [2, 32, 512, 8192]
    assert max(tried) == 8192


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can refuse it")
def test_a_tensor_over_the_cap_is_refused_before_it_is_made(trial, folder):
    code = """
import resource
from gpufit_hook.report import Report
write = Report.write
def note_memory(*args, **fields):
    open("peak_kib", "w").write(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    write(*args, **fields)
Report.write = note_memory
torch.ones(4 << 30, dtype=torch.uint8)
"""
    assert trial(code).outcome == "oom"
    assert int((folder / "peak_kib").read_text()) < 3 << 20


@pytest.fixture
def small_host(monkeypatch):
    """A machine with 1,000 MiB for the processes that this test starts."""
    others = psutil.Process().children(recursive=True)

    def available_bytes():
        try:
            started = set(psutil.Process().children(recursive=True)).difference(others)
            return 1000 * MIB - sum(child.memory_info().rss for child in started)
        except psutil.NoSuchProcess:
            return available_bytes()

    monkeypatch.setattr(host, "available_bytes", available_bytes)


LOADS_TOO_MUCH = """
samples = []
for _ in range(20 * (size > 4)):
    samples.append(b"x" * (64 << 20))
    time.sleep(0.05)
train()
"""


@pytest.mark.usefixtures("small_host")
def test_a_batch_that_the_host_cannot_hold_is_stopped_and_bounds_the_search(search_script):
    result = search_script(LOADS_TOO_MUCH, start=4, max=5)
    assert [(trial.batch, trial.outcome) for trial in result.trials] == [(4, "ok"), (5, "oom")]
    assert any("main memory ran out" in warning for warning in result.warnings)


@pytest.mark.usefixtures("small_host")
def test_a_lack_of_main_memory_is_not_blamed_on_a_first_batch(trial):
    measured = trial("size = 5" + LOADS_TOO_MUCH)
    assert (measured.outcome, measured.host_ran_out) == ("error", True)


@pytest.mark.parametrize(
    ("membership", "group", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "")),
        (
            "4:memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_the_limit_of_a_container_or_a_job_counts(tmp_path, monkeypatch, membership, group, files):
    limit, use, prefix = files
    (tmp_path / "own").write_text(f"1:cpu:/\n{membership}\n")
    (tmp_path / group / "step").mkdir(parents=True)
    (tmp_path / group / "step" / limit).write_text("max\n")
    (tmp_path / group / limit).write_text("1000\n")
    (tmp_path / group / use).write_text("900\n")
    (tmp_path / group / "memory.stat").write_text(
        f"anon 850\n{prefix}active_file 20\n{prefix}inactive_file 30\n"
    )
    monkeypatch.setattr(host, "MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    assert host.available_bytes() == 150


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("MemoryError", True),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 9 GiB", True),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried", True),
        ("torch.OutOfMemoryError: CUDA out of memory", False),
    ],
)
def test_a_crash_for_lack_of_main_memory_is_known(error, expected):
    assert shows_host_out_of_memory(f"Traceback (most recent call last):\n{error}") == expected
