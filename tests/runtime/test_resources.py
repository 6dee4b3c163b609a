import os
import subprocess
import sys
import types

import pytest

from jaxfront.runtime import limits
from jaxfront.runtime.atomic import write_atomically


def test_container_limits_bound_cores_and_memory(monkeypatch):
    proclimits = pytest.importorskip("proclimits")
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 0.5)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: types.SimpleNamespace(limit=10**9))
    monkeypatch.setattr(limits, "_read_container_limits", limits._read_container_limits.__wrapped__)
    assert limits.count_usable_cores() == 1
    limits.require_memory(9e7, "It", "")
    with pytest.raises(ValueError, match=r"there is 1\.0 GB"):
        limits.require_memory(1.1e8, "It", "")


@pytest.mark.parametrize("mode", [0o664, 0o600])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "model").touch()
    path.chmod(mode)
    with write_atomically(path) as temporary:
        temporary.write_text("new")
    assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "new")


KILLED_WRITER = """
import os, sys
from jaxfront.runtime.atomic import write_atomically
with write_atomically(sys.argv[1]):
    os._exit(1)
"""


def test_next_write_removes_a_killed_writers_file_but_not_a_live_ones(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, path := tmp_path / "model"], check=False)
    assert [file.suffix for file in tmp_path.iterdir()] == [".part"]
    with write_atomically(path) as slow:
        with write_atomically(path) as fast:
            fast.write_text("fast")
        slow.write_text("slow")
    assert (os.listdir(tmp_path), path.read_text()) == (["model"], "slow")
