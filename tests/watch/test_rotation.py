"""A log is known by its content. Its lines count once, or their loss is reported."""

import bz2
import contextlib
import gzip
import hashlib
import lzma
import os
import random
import shutil
import threading

import pyarrow as pa
import pytest

from streammetrics import combine
from streammetrics.watch.sources import content, follow, stream
from tests.watch.events import START, append, last, lines, pair, records, tallies
from tests.watch.reader import Reader, event_reader, line, text, use_short_turns, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

COMPRESSORS = {
    "gz": gzip.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}
FLAGS = "--time at --history h --no-follow"
each_source = pytest.mark.parametrize("source", ["logs", "logs/e.log", "'logs/*.log'"])


def rows(start, stop):
    return lines(*(pair("a", "ab"[n % 10 == 0], at=START + n) for n in range(start, stop)))


def compress(path, suffix="gz"):
    archive = path.with_name(f"{path.name}.{suffix}")
    archive.write_bytes(COMPRESSORS[suffix](path.read_bytes()))
    path.unlink()
    return archive


def age(path):
    os.utime(path, (START, START))


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs/e.log"


@pytest.fixture
def count(run):
    """Run the command, and give the number of events in all runs so far."""
    return lambda source="logs": tallies(run(f"watch {source} {FLAGS}").out, "events")[0]


@pytest.fixture
def watch(monkeypatch):
    use_short_turns(monkeypatch)
    made = []
    yield lambda *args, **options: made.append(Reader(*args, **options)) or made[-1]
    for each in made:
        each.stop()


def test_an_empty_log_does_not_hide_a_new_archive(count, log):
    log.touch()
    log.with_name("other.log").write_text(rows(0, 10))
    assert count() == 10
    log.with_name("e.log.1.gz").write_bytes(gzip.compress(rows(10, 110).encode()))
    assert count() == count() == 110


@pytest.mark.slow
@each_source
@pytest.mark.parametrize("banner", ["Starting\n", '{"message": "Starting"}\n', f"# {0:400}\n" * 4])
def test_a_banner_does_not_hide_an_archive_that_starts_with_it(run, count, log, source, banner):
    log.write_text(banner + rows(0, 1))
    assert count(source) == 1
    log.rename(log.with_name("e.log.2"))
    log.write_text(banner)
    assert count(source) == 1
    log.with_name("e.log.1.gz").write_bytes(gzip.compress((banner + rows(1, 101)).encode()))
    assert count(source) == count(source) == 101
    log.write_text(banner + rows(101, 111))
    assert count(source) == 111


@pytest.mark.slow
@each_source
@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("n_new", [0, 100], ids=["no new file", "a new file"])
def test_unread_lines_are_found_in_the_archive_of_a_rotation(
    count, tmp_path, log, source, suffix, n_new
):
    log.write_text(rows(0, 100))
    assert count(source) == 100
    log.write_text(rows(0, 200))
    compress(log.rename(log.with_name("e.log.1")), suffix)
    if n_new:
        log.write_text(rows(200, 300))
    assert count(source) == count(source) == 200 + n_new
    assert combine(tmp_path / "h").snapshot().n_samples == 200 + n_new


@pytest.mark.parametrize(("first", "code"), [("", 0), ("Starting up\n", 2)])
def test_a_run_that_could_use_no_line_still_tells_later_rotations_from_earlier_ones(
    run, count, log, first, code
):
    log.with_name("e.log.2").write_text(rows(0, 30))
    log.write_text(first)
    run(f"watch logs/e.log {FLAGS}", code)
    log.write_text(first + rows(100, 200))
    log.rename(log.with_name("e.log.1"))
    log.write_text(rows(200, 250))
    assert count("logs/e.log") == 150


def test_a_name_does_not_give_the_files_that_were_rotated_before_it_was_watched(count, log):
    log.with_name("e.log.1").write_text(rows(0, 100))
    log.write_text(rows(100, 110))
    assert count("logs/e.log") == 10
    compress(log.with_name("e.log.1").rename(log.with_name("e.log.2")))
    log.with_name("e-4711.log").write_text(rows(200, 300))  # another worker's
    assert count("logs/e.log") == 10
    assert count("logs") == 210


def mend(data, number, label):
    found = data.splitlines(keepends=True)
    found[number] = found[number].replace('"y_true": "a"', f'"y_true": "{label}"')
    return "".join(found)


@pytest.mark.parametrize("name", ["e.log", "again.log"])
@pytest.mark.parametrize(
    ("number", "label"), [(0, "b"), (0, "long"), (150, "long"), (280, ""), (299, "b")]
)
def test_a_file_that_is_exported_again_with_a_mended_label_is_refused(
    run, count, log, name, number, label
):
    log.write_text(rows(0, 300))
    assert count() == 300
    again = log.with_name(name)
    again.write_text(mend(rows(0, 300), number, label))
    if (name, label) == ("again.log", ""):  # which passes for a copy that is under way
        assert count() == 300
        return
    refusal = run(f"watch logs {FLAGS}", code=2).err
    assert f"logs/{name} repeats lines that were already counted" in refusal
    assert "follow the 300 that were read" in refusal
    again.write_text(rows(300, 310))  # as the message advises
    assert count() == 310


@pytest.mark.parametrize("name", ["e.log", "again.log", "again.log.gz"])
@pytest.mark.parametrize("n_rows", [300, 350])
def test_a_file_that_is_exported_again_counts_only_its_new_lines(count, log, name, n_rows):
    log.write_text(rows(0, 300))
    assert count() == 300
    data = rows(0, n_rows).encode()
    (draft := log.with_name("draft")).write_bytes(gzip.compress(data) if "gz" in name else data)
    draft.replace(log.with_name(name))
    assert count() == count() == n_rows


def test_a_copy_in_the_folder_counts_once_and_is_named(run, log):
    log.write_text(rows(0, 300))
    shutil.copy(log, log.with_name("f.log"))
    printed = run(f"watch logs {FLAGS}")
    assert tallies(printed.out, "events") == [300]
    assert "logs/f.log is a copy of logs/e.log" in printed.err


def test_logs_that_start_alike_by_chance_are_all_counted(run, log):
    """Without times, the lines of a good model are nearly all the same."""
    chance = random.Random(0)
    for name in ("e.log.2", "e.log.1", "e.log", *(f"worker-{n}.log" for n in range(20))):
        append(log.with_name(name), *(pair(pred="ab"[chance.random() < 0.02]) for _ in range(300)))
    for name in ("same.log", "same.log.1"):
        append(log.with_name(name), *[pair()] * 100)
    call = "watch logs --no-follow --checkpoint state"
    assert tallies(run(call).out, "events") == [23 * 300 + 200]
    append(log.with_name("same.log"), *[pair()] * 50)
    compress(log.with_name("same.log").rename(log.with_name("same.log.2")))
    append(log.with_name("same.log"), *[pair()] * 120)
    assert tallies(run(call).out, "events") == [23 * 300 + 370]


def test_workers_whose_lines_differ_in_one_field_are_all_counted(count, log):
    for n in range(100):
        append(log.with_name(f"{n}.log"), *(pair(at=START + i, worker=n * n) for i in range(30)))
    assert count() == 3000


@pytest.mark.parametrize(("number", "label"), [(50, "long"), (400, "b")])
def test_truths_that_are_exported_again_are_read_again(run, log, number, label):
    append(log, *({"id": n, "y_pred": "a", "at": START + n} for n in range(500)))
    truths = lines(*({"id": n, "y_true": "a"} for n in range(500)))
    call = f"watch logs --truth truth --id id --correct-within 1d {FLAGS}"
    for data, accuracy in ((truths, 1), (truths, 1), (mend(truths, number, label), 0.998)):
        (log.parents[1] / "truth").write_text(data)
        found = last(run(call).out)
        assert (found["n_events"], found["window"]["accuracy"]) == (500, accuracy)
        assert (found["n_duplicate"] == 0) == (accuracy == 1)


@pytest.fixture
def pipe(run, tmp_path):
    """Send data through a named pipe to the command."""
    os.mkfifo(path := tmp_path / "pipe")

    def send(data, code=0, flags=FLAGS):
        writer = threading.Thread(target=path.write_text, args=[data])
        writer.start()
        printed = run(f"watch pipe {flags}", code=code)
        writer.join()
        return printed.err if code else tallies(printed.out, "events")[0]

    return send


@pytest.mark.parametrize("n_rows", [3, 300])
def test_lines_that_are_piped_in_again_count_once(pipe, count, log, n_rows):
    assert pipe(rows(0, n_rows)) == pipe(rows(0, n_rows)) == n_rows
    assert pipe(rows(0, 350)) == 350
    assert pipe(rows(350, 400)) == 400
    log.write_text(rows(0, 350))
    assert count() == 400


@pytest.mark.parametrize("data", [mend(rows(0, 300), 150, "long"), rows(0, 200)], ids=len)
def test_a_pipe_that_repeats_a_file_in_part_is_refused(pipe, count, log, data):
    log.write_text(rows(0, 300))
    assert count() == 300
    assert "repeats lines that were already counted" in pipe(data, code=2)
    assert pipe(rows(300, 310)) == 310


def test_a_pipe_that_only_starts_as_the_last_one_did_is_counted(pipe):
    data, flags = "Starting\n" + lines(*[pair()] * 100), "--checkpoint state"
    assert [pipe(data, flags=flags) for _ in range(2)] == [100, 200]


@pytest.mark.slow
def test_standard_input_that_is_sent_again_counts_once(cli):
    for _ in range(2):
        done = cli("watch --time at --history h", input=rows(0, 3000))
        assert tallies(done.stdout, "events") == [3000]


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_an_archive_that_is_cut_off_is_reported_and_counts_when_complete(
    watch, log, suffix, restarts, monkeypatch
):
    monkeypatch.setattr(follow, "_READ_BYTES", 100_000)
    write(log, range(10))
    found = (reader := watch(log.parent, restarts)).look()
    data = COMPRESSORS[suffix](text(range(10, 10_000)).encode())
    (archive := log.with_name(f"old.log.{suffix}")).write_bytes(data[: len(data) * 3 // 4])
    found += reader.look()
    assert reader.losses == []  # it may still be being written
    assert 10 < len(found) < 10_000
    age(archive)
    write(log, [10_000])
    found += reader.look() + reader.look()
    assert [f"{archive} is cut off or damaged" in reason for reason in reader.losses] == [True]
    archive.write_bytes(data)
    assert sorted(found + reader.look()) == [*range(10_001)]
    assert (len(reader.losses), reader.n_faults) == (1, 0)


@pytest.mark.parametrize("n_bytes", [5, 200, -4])
def test_the_command_goes_on_after_an_archive_that_is_cut_off(run, count, log, n_bytes):
    log.write_text(rows(0, 10))
    data = gzip.compress(rows(10, 310).encode())
    log.with_name("old.log.gz").write_bytes(data[:n_bytes])
    printed = run(f"watch logs {FLAGS}").out
    assert tallies(printed, "events")[0] >= 10
    assert "old.log.gz is cut off" in records(printed, "health")[0]["detail"]
    log.with_name("old.log.gz").write_bytes(data)
    assert count() == 310


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_files_that_were_read_may_be_deleted(watch, log, restarts):
    old = [log.with_name(name) for name in ("e.log.1", "e.log.2", "monday.log")]
    for number, path in enumerate([*old, log]):
        write(path, range(30 * number, 30 * number + 30))
    old[1] = compress(old[1])
    found = (reader := watch(log.parent, restarts)).look()
    for path in old:
        path.unlink()
    write(log, [120])
    assert (found + reader.look(), reader.losses) == ([*range(121)], [])


def test_a_file_that_is_deleted_while_it_is_open_is_read_to_its_end(watch, log):
    write(log, range(10))
    found = (reader := watch(log)).look()
    write(log, range(10, 200))
    log.unlink()
    write(log, range(200, 210))
    assert (found + reader.look(), reader.losses) == ([*range(210)], [])


@pytest.mark.parametrize("is_read", [False, True])
def test_a_log_that_is_replaced_while_stopped_is_a_loss(watch, log, is_read):
    write(log, range(200))
    reader = watch(log)
    found = reader.look() if is_read else reader.turn()
    reader.stop()
    log.write_text(text(range(200, 210)))
    assert reader.look()[-10:] == [*range(200, 210)]
    words = "replaced while watch was stopped" if is_read else "before all of its lines were read"
    assert (len(found) == 200, [words in reason for reason in reader.losses]) == (is_read, [True])


def test_a_truncation_with_no_copy_is_named(watch, log):
    write(log, range(10))
    found = (reader := watch(log)).look()
    log.write_text(text(range(10, 30)))
    with pytest.warns(UserWarning, match="no copy is beside it"):
        assert found + reader.look() == [*range(30)]


def test_lines_between_the_copy_and_the_truncation_are_a_loss(watch, log):
    write(log, range(100))
    shutil.copy(log, copy := log.parents[1] / "copy")
    write(log, range(100, 110))
    found = (reader := watch(log)).turn()
    copy.rename(log.with_name("e.log.1"))
    log.write_text(line(110))
    assert found + reader.look() == [*range(100), 110]
    assert ["lacks the last lines" in reason for reason in reader.losses] == [True]


def test_an_edited_log_is_a_loss_that_does_not_stop_a_run(watch, log):
    write(log, range(100))
    found = (reader := watch(log.parent)).look()
    log.write_text(text([*range(50), *range(51, 110)]))
    write(log.with_name("other.log"), [110])
    assert found + reader.look() == [*range(100), 110]
    assert ["repeats lines" in reason for reason in reader.losses] == [True]


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("move", [shutil.move, shutil.copy2], ids=["renamed", "truncated"])
@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_rotations_between_two_looks_are_read_in_order(watch, log, restarts, move, has_times):
    log.touch()
    found = (reader := watch(log, restarts, has_times)).look()
    for first in range(0, 500, 50):
        write(log, range(first, first + 50))
        if first % 150 == 0:
            found += reader.look()
        for old in sorted(log.parent.glob("*.[0-9]"), reverse=True):
            old.rename(old.with_suffix(f".{int(old.suffix[1]) + 1}"))
        move(log, log.with_name("e.log.1"))
        log.write_text("")
    assert (found + reader.look(), reader.losses) == ([*range(500)], [])


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_the_longest_copy_of_any_name_finishes_a_truncated_log(watch, log, restarts):
    write(log, range(20))
    log.with_name("e.bak").write_text(log.read_text() + line(-1) * 900)
    shutil.copy(log, log.with_name("e.early"))
    write(log, range(20, 40))
    found = (reader := watch(log, restarts)).look()
    shutil.copy(log, log.with_name("e.late"))
    write(log, [40, 41])
    shutil.copy(log, log.with_name("e.old"))
    log.write_text(text([42, 43]))
    assert (found + reader.look(), reader.losses) == ([*range(44)], [])


@pytest.mark.parametrize("is_lone", [False, True])
def test_positions_of_format_version_1_go_on(log, is_lone):
    """They have no fingerprints, and those of finished files have no names."""

    def stored(numbers, inode):
        data = text(numbers).encode()
        head, tail = (hashlib.sha256(x).hexdigest() for x in (data[:1024], data[-1024:]))
        return {"inode": inode, "offset": len(data), "head": head, "tail": tail}

    for name, numbers in {"e.log.3": range(100), "e.log.2": range(100, 200)}.items():
        write(log.with_name(name), numbers)
        age(compress(log.with_name(name)) if name == "e.log.3" else log.with_name(name))
    write(log, range(200, 300))
    current = stored(range(200, 205), log.stat().st_ino) | {"line": 5, "rotated": START * 10**9}
    left = [stored(range(100, 200), log.with_name("e.log.2").stat().st_ino)]
    left += [] if is_lone else [stored(range(100), None) | {"tail": None}]
    position = {"left": left, "positions": {"" if is_lone else str(log): current}}
    compress(log.with_name("e.log.2"))
    compress(log.rename(log.with_name("e.log.1")))
    write(log, range(300, 400))
    names = stream.Names([str(log if is_lone else log.parent)], [], {}, False)
    with contextlib.closing(stream.Stream(names, position, [], event_reader())) as source:
        found = [x for batch in source for part in batch.parts for x in part.rows.values("y_pred")]
        assert (found, source.take_losses()) == ([*range(205, 400)], [])


def test_a_line_that_is_too_long_is_one_fault(watch, log, monkeypatch):
    monkeypatch.setattr(follow, "MAX_RECORD_BYTES", 2000)
    log.write_text(line(0) + "x" * 9000 + "\n" + line(1))
    reader = watch(log, restarts=True)
    assert (reader.look(), reader.n_faults) == ([0, 1], 1)


def test_a_long_archive_is_compared_over_many_turns(watch, log, monkeypatch):
    """Between turns, the caller can hear a signal."""
    write(log, range(500))
    found = (reader := watch(log)).look()
    write(log, [500])
    monkeypatch.setattr(content, "_SKIP_BYTES", 100)
    monkeypatch.setattr(stream, "_TURN_SECONDS", 0)
    log.with_name("e.log.1.gz").write_bytes(gzip.compress(text(range(502)).encode()))
    turns = [reader.turn() for _ in range(1000)]
    assert found + [number for turn in turns for number in turn] == [*range(502)]
    assert turns.index([501]) > len(text(range(400))) / 100
