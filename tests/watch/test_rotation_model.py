"""Whatever happens to the files, the lines that are read are those that were written, once each."""

import gzip
import os
import random
import shutil
import time

import pyarrow as pa
import pytest

from tests.watch.reader import Reader, line, use_short_turns

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BANNERS = [
    "",
    "Starting the service\n",
    '{"message": "Starting"}\n',
    "".join(f"# setting {n} has its default value\n" for n in range(40)),  # over a kilobyte
]
COMPRESSORS = {".gz": gzip.compress, ".zst": lambda data: pa.compress(data, "zstd", asbytes=True)}


class Service:
    """Writes numbered lines to its logs and rotates them. `written` is the model."""

    def __init__(self, folder, chance, has_one_name):
        self.folder, self.chance, self.has_one_name = folder, chance, has_one_name
        self.banner, self.written, self.n_rotations = chance.choice(BANNERS), [], 0
        self.logs, self.unfinished = [folder / "e.log"], {}
        self.is_read = set()  # the numbers of the rotations that may be deleted
        self.clock = time.time() - 50  # late enough that no file counts as quiet
        self._put(self.logs[0], "")

    def _put(self, path, data):
        with path.open("ab") as file:
            file.write(data if isinstance(data, bytes) else data.encode())
        self.clock += 0.01
        os.utime(path, (self.clock, self.clock))

    def _next_lines(self, log, n):
        numbers = range(len(self.written), len(self.written) + n)
        self.written += numbers
        is_empty = not (log.exists() and log.stat().st_size)
        return self.banner * is_empty + self.unfinished.pop(log, "") + "".join(map(line, numbers))

    def append(self):
        log = self.chance.choice(self.logs)
        self._put(log, self._next_lines(log, self.chance.choice([0, 1, 2, 5, 30, 70])))

    def append_part_of_a_line(self):
        data = self._next_lines(log := self.chance.choice(self.logs), 1)
        cut = len(data) - self.chance.randrange(1, len(line(0)))
        self._put(log, data[:cut])
        self.unfinished[log] = data[cut:]

    def finish_lines(self):
        for log in list(self.unfinished):
            self._put(log, self.unfinished.pop(log))

    def _rotate(self, move):
        self.finish_lines()
        if (log := self.chance.choice(self.logs)).exists():
            self.n_rotations += 1
            move(log, log.with_name(f"{log.name}.{self.n_rotations}"))
        return log

    def rename(self):
        log = self._rotate(shutil.move)
        if self.chance.random() < 0.7:
            self._put(log, self.banner * self.chance.randrange(2))

    def copy(self):
        """The first half of a rotation by copying, which the reader may see. Gives the second."""
        log = self._rotate(shutil.copy2)

        def truncate():
            log.write_text("")
            self._put(log, self.banner * self.chance.randrange(2))

        return truncate

    def _rotated(self, pattern="*.log.*"):
        paths = sorted(self.folder.glob(pattern))
        return self.chance.sample(paths, min(len(paths), 1))

    def renumber(self):
        for path in self._rotated():
            self.n_rotations += 1
            name, _, old, *suffix = path.name.split(".")
            path.rename(path.with_name(".".join([name, "log", str(self.n_rotations), *suffix])))
            if old in self.is_read:
                self.is_read.add(str(self.n_rotations))

    def compress(self):
        """Write a part of an archive. Gives the step that completes it and deletes the original."""
        for path in self._rotated("*.log.*[0-9]"):
            suffix = self.chance.choice([*COMPRESSORS])
            data = COMPRESSORS[suffix](path.read_bytes())
            archive, cut = path.with_name(path.name + suffix), self.chance.randrange(len(data))
            self._put(archive, data[:cut])
            os.utime(archive)

            def complete(path=path, archive=archive, rest=data[cut:]):
                self._put(archive, rest)
                if self.chance.randrange(2):  # gzip keeps the time, and libraries do not
                    shutil.copystat(path, archive)
                path.unlink()

            return complete
        return None

    def delete(self):
        for path in self._rotated():
            if path.name.split(".")[2] in self.is_read:
                path.unlink()

    def add_log(self):
        if not self.has_one_name:
            self.logs.append(self.folder / f"worker{len(self.logs)}.log")
            self._put(self.logs[-1], self.banner * self.chance.randrange(2))

    def add_archive(self):
        """A file that was written, rotated and compressed before the reader could see it."""
        self.n_rotations += 1
        path = self.folder / f"e.log.{self.n_rotations}.gz"
        self._put(path, gzip.compress(self._next_lines(path, self.chance.choice([0, 40])).encode()))

    def note_all_read(self):
        self.is_read = {*map(str, range(self.n_rotations + 1))}


def play(folder, seed, source, has_times):
    chance = random.Random(seed)
    service = Service(folder, chance, has_one_name=source == "e.log")
    reader, found = Reader(folder / source, has_times=has_times), []
    steps = [service.append] * 4 + [service.rename, service.copy, service.compress] * 2
    steps += [service.append_part_of_a_line, service.renumber, service.delete]
    steps += [service.add_log, service.add_archive]

    def maybe_read():
        if chance.random() < 0.25:
            reader.stop()
        if not any(folder.iterdir()):
            return False
        if (luck := chance.random()) < 0.25:
            found.extend(reader.look())
        elif luck < 0.5:
            found.extend(x for _ in range(chance.randint(1, 3)) for x in reader.turn())
        return luck < 0.25

    try:
        for _ in range(40):
            if second_half := chance.choice(steps)():
                maybe_read()
                second_half()
            if maybe_read():
                service.note_all_read()
        service.append()
        service.finish_lines()
        found += reader.look()
    finally:
        reader.stop()
    assert sorted(found) == service.written
    assert reader.losses == []


@pytest.mark.slow
@pytest.mark.parametrize("has_times", [True, False], ids=["times", "no times"])
@pytest.mark.parametrize("source", ["", "e.log", "*.log"], ids=["folder", "name", "glob"])
@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 24), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_each_line_is_read_once(tmp_path, monkeypatch, seeds, source, has_times):
    use_short_turns(monkeypatch)
    for seed in seeds:
        (folder := tmp_path / str(seed)).mkdir()
        play(folder, seed, source, has_times)
