import os
import sys
from pathlib import Path

import pytest

from gpufit.core.errors import GpufitError
from gpufit.output.storage import apply, history_of


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444])
def test_the_copy_has_the_permissions_of_the_original(config, optimize, mode):
    config.chmod(mode)
    copy = optimize()
    assert (copy.read_bytes(), copy.stat().st_mode & 0o777) == (b"smaller", mode)
    assert config.read_bytes() == b"original"


def test_its_own_copy_is_overwritten(optimize):
    optimize(b"first")
    assert optimize(b"second").read_bytes() == b"second"


@pytest.mark.parametrize(("ours", "complaint"), [(False, "no record"), (True, "edited")])
def test_a_foreign_or_edited_file_is_overwritten_only_by_force(optimize, snapshot, ours, complaint):
    if ours:
        optimize()
    Path("copy.json").write_bytes(b"mine")
    before = snapshot()
    with pytest.raises(GpufitError, match=complaint):
        optimize()
    assert snapshot() == before
    assert optimize(force=True).read_bytes() == b"smaller"


def test_a_foreign_file_with_the_same_bytes_is_no_obstacle(config, optimize):
    Path("copy.json").write_bytes(b"smaller")
    optimize()
    assert apply().changed


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_original_is_never_overwritten(config, optimize, link):
    name = Path("link.json" if link else "../project/config.json")
    if link:
        link(config, name)
    with pytest.raises(GpufitError, match="original"):
        optimize(output=name, force=True)
    with pytest.raises(GpufitError, match="original"):
        optimize(companions={name: b"x"}, force=True)
    assert config.read_bytes() == b"original"


def test_an_output_that_cannot_be_a_file_is_refused(optimize, snapshot):
    Path("folder").mkdir()
    before = snapshot()
    for output in ("folder", "folder/..", "config.json/copy.json", "x" * 300):
        with pytest.raises(GpufitError):
            optimize(output=output, force=True)
    assert snapshot() == before


def test_a_refused_companion_stops_every_write(optimize, snapshot):
    companion = Path("ds_5500mb.json")
    companion.write_bytes(b"mine")
    before = snapshot()
    with pytest.raises(GpufitError, match="ds_5500mb"):
        optimize(output="new/folder/copy.json", companions={companion: b"zero"})
    assert snapshot() == before


def test_a_companion_is_rewritten_like_the_copy_and_checked_by_apply(optimize):
    companion = Path("ds_5500mb.json")
    optimize(companions={companion: b"first"})
    optimize(companions={companion: b"second"})
    assert companion.read_bytes() == b"second"
    companion.unlink()
    with pytest.raises(GpufitError, match="ds_5500mb"):
        apply()


def test_an_output_is_recognised_by_content_and_target(config, optimize):
    assert "5500mb" not in history_of(config, b"smaller").targets
    copy = optimize(output="../elsewhere/copy.json")
    assert "5500mb" in history_of(copy, b"smaller").targets
    assert "t4" not in history_of(copy, b"smaller").targets
    assert "5500mb" not in history_of(config, b"original").targets
    apply()
    optimize(b"smaller still", output=copy, target="t4")
    assert "5500mb" in history_of(config, b"smaller").targets
