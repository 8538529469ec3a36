"""Rotations give each line once, or a warning that says what may be lost."""

import os
import shutil

import pytest

from streammetrics.watch.sources.follow import Lines

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Log:
    """A log and its reader, which looks only when it is told to."""

    def __init__(self, path, restarts):
        self.path, self.restarts, self.position, self.written = path, restarts, {}, 0
        path.touch()
        self.blocks = iter(Lines(str(path), self.position, True))

    def write(self, n, end="\n"):
        with self.path.open("a") as file:
            file.write("\n".join(f"{self.written + i:99}" for i in range(n)) + end)
        self.written += n
        os.utime(self.path, (self.written, self.written))

    def rotate(self, copies):
        for old in sorted(self.path.parent.glob("*.[0-9]"), reverse=True):
            old.rename(old.with_suffix(f".{int(old.suffix[1]) + 1}"))
        (shutil.copy2 if copies else shutil.move)(self.path, f"{self.path}.1")
        self.path.write_text("")

    def look(self):
        if self.restarts:
            self.blocks = iter(Lines(str(self.path), self.position, True))
        return [int(x) for _ in range(7) for x in next(self.blocks).split()]


@pytest.fixture(params=[False, True], ids=["running", "down"])
def log(request, tmp_path):
    return Log(tmp_path / "events.log", request.param)


each_way = pytest.mark.parametrize("copies", [False, True], ids=["renamed", "truncated"])


@each_way
def test_one_rotation_at_a_time_is_exact(log, copies):
    log.write(2)
    found = log.look()
    for _ in range(3):
        log.write(2)
        log.rotate(copies)
        log.write(30)
        found += log.look()
    assert found == [*range(log.written)]


@each_way
def test_two_rotations_at_once_name_the_file_that_was_missed(log, copies):
    log.write(2)
    log.look()
    for _ in range(2):
        log.write(2)
        log.rotate(copies)
    log.write(2)
    with pytest.warns(UserWarning, match=r"events\.log\.1 was rotated away unread"):
        assert log.look() == [2, 3, 6, 7]


def test_a_truncation_before_the_first_line_was_read_is_noticed(log):
    assert log.look() == []
    log.write(2)
    log.rotate(copies=True)
    log.write(2)
    with pytest.warns(UserWarning, match=r"events\.log\.1 was rotated away unread"):
        assert log.look() == [2, 3]


def test_a_copy_with_the_same_start_is_not_taken_for_the_file(log):
    log.write(20)
    (log.path.parent / "events.bak").write_text(log.path.read_text() + "-1\n" * 9000)
    shutil.copy(log.path, log.path.parent / "events.early")
    log.write(20)
    found = log.look()
    shutil.copy(log.path, log.path.parent / "events.late")
    log.write(2)
    log.rotate(copies=True)
    log.write(2)
    assert found + log.look() == [*range(44)]
