import os
import re
import stat
from pathlib import Path

import pytest

from adsight import AdsightError
from adsight.system.files import atomic_write


def test_a_replaced_file_keeps_its_link_and_its_permissions(tmp_path):
    (real := tmp_path / "real.csv").write_text("old")
    real.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    with atomic_write(link) as partial:
        partial.write_text("new")
        assert real.read_text() == "old"
    assert (real.read_text(), link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == ("new", True, 0o600)
    assert sorted(os.listdir()) == ["link.csv", "real.csv"]


def write_then(path, fail):
    with atomic_write(path) as partial:
        partial.write_text("new")
        fail()


def test_any_error_leaves_the_old_file_and_nothing_else():
    (path := Path("kept.csv")).write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_then(path, lambda: 1 / 0)
    assert (os.listdir(), path.read_text()) == (["kept.csv"], "old")


@pytest.mark.parametrize(("name", "reason"), [("a.csv", "No space left on device"), ("no/a.csv", "No such file")])
def test_an_error_names_the_users_file(name, reason):
    with pytest.raises(AdsightError, match=re.escape(f"cannot write {name}: {reason}")):
        write_then(Path(name), lambda: Path("/dev/full").write_text("more"))
    assert not os.listdir()


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo(pipe := Path("pipe"))
    with atomic_write(pipe) as partial:
        assert partial == pipe
    assert pipe.is_fifo()
