"""Several sources are one stream, in the order of time, in which each line comes once."""

import contextlib
import functools
import gzip
import json
import os
import random
import re
import shutil

import pytest

from streammetrics import Accumulator, from_bytes
from streammetrics.io.checkpoint import Checkpoint
from streammetrics.monitor.calendars import Calendar
from streammetrics.watch import events
from streammetrics.watch.plan import Fields, WatchPlan
from streammetrics.watch.sources import follow, merge, stream
from streammetrics.watch.sources.identity import Fingerprint, LogIndex
from streammetrics.watch.sources.stream import Names, Stream
from tests.watch.events import append, last, pair, tallies
from tests.watch.reader import Reader, event_reader, line, text, use_short_turns, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def reader(request, tmp_path, monkeypatch):
    use_short_turns(monkeypatch)
    made = []
    yield lambda pattern: made.append(Reader(tmp_path / pattern, request.param)) or made[-1]
    for each in made:
        each.stop()
        assert each.losses == []


def test_files_are_merged_by_time(reader, tmp_path):
    chance = random.Random(0)
    owners = [chance.choice("aabc") if n < 900 else "d" for n in range(1000)]
    for name in "abcd":
        write(tmp_path / f"{name}.log", (n for n, owner in enumerate(owners) if owner == name))
    assert reader("*.log").look() == [*range(1000)]


@pytest.mark.parametrize("move", [shutil.move, shutil.copy2], ids=["renamed", "truncated"])
def test_a_glob_that_matches_rotations_reads_old_ones_and_repeats_none(reader, tmp_path, move):
    log = tmp_path / "app.log"
    (tmp_path / "app.log.2.gz").write_bytes(gzip.compress(text(range(200)).encode()))
    write(tmp_path / "app.log.1", range(200, 400))
    write(log, range(400, 450))
    found = (logs := reader("app.log*")).look()
    for first in (450, 550):
        write(log, range(first, first + 50))
        for old in sorted(tmp_path.glob("app.log.[0-9]"), reverse=True):
            old.rename(old.with_suffix(f".{int(old.suffix[1]) + 2}"))
        move(log, tmp_path / "app.log.1")
        log.write_text("")
        write(log, range(first + 50, first + 100))
        found += logs.look()
    assert found == [*range(650)]


def test_files_that_appear_are_read_but_not_under_a_second_name(reader, tmp_path):
    write(tmp_path / "current.log", range(10))
    found = (logs := reader("")).look()
    write(tmp_path / "current.log", range(10, 20))
    (tmp_path / "current.log").rename(tmp_path / "monday.log")
    write(tmp_path / "current.log", range(20, 30))
    found += logs.look()
    write(tmp_path / "worker.jsonl", range(30, 40))
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "worker.jsonl")
    (tmp_path / "notes.txt").write_text(line(99))
    found += logs.look()
    (tmp_path / "monday.log.gz").write_bytes(gzip.compress((tmp_path / "monday.log").read_bytes()))
    (tmp_path / "monday.log").unlink()
    (tmp_path / "new.log.gz").write_bytes(gzip.compress(line(40).encode()))
    found += logs.look()
    for path in tmp_path.glob("*.gz"):
        os.utime(path, (0, 0))
    assert found + logs.look() == [*range(41)]


def test_names_like_those_of_rotations_are_followed_and_none_is_missed(reader, tmp_path):
    write(tmp_path / "app.log", range(10))
    write(tmp_path / "app-4711.log", range(10, 20))
    found = (logs := reader("")).look()
    write(tmp_path / "app-4711.log", range(20, 30))
    for first in (30, 40):  # two rotations between looks
        write(tmp_path / "app.log", range(first, first + 10))
        for old in tmp_path.glob("app.log.1"):
            old.rename(tmp_path / "app.log.2")
        (tmp_path / "app.log").rename(tmp_path / "app.log.1")
    for first, name in {50: "app.log", 60: "new.log.1", 70: "new.log"}.items():
        write(tmp_path / name, range(first, first + 10))
    assert sorted(found + logs.look()) == [*range(80)]


@pytest.mark.parametrize("between", ["logs/a.log", None])
def test_sources_that_widen_to_rotated_or_packed_files_count_each_line_once(run, tmp_path, between):
    def counted(source):
        return tallies(run(f"watch {source} --no-follow --checkpoint state").out, "events")[0]

    (tmp_path / "logs").mkdir()
    append(log := tmp_path / "logs/a.log", *(pair(n=n) for n in range(100)))
    assert counted("logs/a.log") == 100
    append(log, pair(n=100))
    log.rename(tmp_path / "logs/a.log.1")
    append(log, *(pair(n=n) for n in range(101, 200)))
    assert counted(between or "logs") == counted("logs") == 200
    append(log, pair(n=200))
    (tmp_path / "logs/a.log.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    assert counted("logs") == counted("logs") == counted("logs/a.log.gz") == 201


def test_rotated_truths_in_the_folder_of_the_events_are_truths(run, tmp_path):
    append(tmp_path / "app.log", *({"id": n, "y_pred": 1} for n in (1, 2)))
    for key, name in {1: "truth.log.1", 2: "truth.log"}.items():
        append(tmp_path / name, {"id": key, "y_true": 1})
    assert tallies(run("watch . --truth truth.log --id id --no-follow").out, "matched") == [2]


@pytest.mark.slow
def test_many_quiet_files_hold_no_descriptors(reader, tmp_path):
    for n in range(100):
        write(path := tmp_path / f"{n:03}.log", [n])
        os.utime(path, (0, 0))
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    found = (logs := reader("*.log")).look()
    assert len(os.listdir("/dev/fd")) < before + 10  # noqa: PTH208
    write(tmp_path / "007.log", [100])
    assert found + logs.look() == [*range(101)]


def test_workers_with_the_same_lines_are_both_counted_and_faults_name_their_file(run, tmp_path):
    for name in "ab":
        append(tmp_path / f"{name}.jsonl", pair(), pair(pred="b"), "oops")
    printed = run("watch a.jsonl b.jsonl --no-follow")
    assert tallies(printed.out, "events", "malformed") == [4, 2]
    assert "b.jsonl, line 3: This line is not JSON" in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("size", [200, 1 << 20])
def test_sources_whose_fields_differ_in_type_give_what_one_file_gives(
    run, tmp_path, monkeypatch, size
):
    """IDs are numbers or text, weights whole or not, and each source lacks a field."""
    monkeypatch.setattr(follow, "_READ_BYTES", size)
    sources = {
        "a.log": lambda n: {"id": n, "y_pred": n % 3, "w": 2, "shop": n % 5},
        "b.log": lambda n: {"id": str(n), "y_pred": n % 2, "w": 0.5},
        "c.log": lambda n: {"id": n - 2, "y_true": n % 3},
        "d.log": lambda n: {"id": str(n - 2), "y_true": n % 2},
    }
    for n in range(400):
        name, event = [*sources.items()][n % 4]
        for path in (name, "whole"):
            append(tmp_path / path, event(n) | {"at": n}, *["", "oops", {"at": n}] * (n == 201))
    line = "--id id --time at --weight w --by shop --max-wait 3s --no-follow"
    apart, whole = (run(f"watch {source} {line}") for source in ("'*.log'", "whole"))
    assert last(apart.out) | {"time": 0} == last(whole.out) | {"time": 0}
    assert tallies(apart.out, "matched", "malformed") == [200, 2]
    assert re.findall(r"Skipped: (.*?):", apart.err) == ["b.log, line 53", "b.log, line 54"]


@pytest.mark.parametrize(
    ("n_files", "n_ids", "n_lines"), [(1, 0, 30), (3, 10**6, 30), (4, 0, 10), (1, 10**6 + 1, 10)]
)
def test_blocks_shrink_where_many_files_or_ids_need_the_memory(
    tmp_path, monkeypatch, n_files, n_ids, n_lines
):
    monkeypatch.setattr(follow, "_READ_BYTES", 30 * len(line(1000)))
    for n in range(n_files):
        write(tmp_path / f"{n}.log", range(1000 + n, 1000 + 90 * n_files, n_files))
    names, reader = Names([str(tmp_path)], [], {}, False), event_reader()
    blocks, read = [], follow.Log.read
    monkeypatch.setattr(follow.Log, "read", lambda log: blocks.append(read(log)) or blocks[-1])
    with contextlib.closing(Stream(names, {}, [], reader, lambda: n_ids)) as source:
        sizes = [part.rows.size for turn in source for part in turn.parts]
    assert (max(x.data.count(b"\n") for x in blocks), sum(sizes)) == (n_lines, 90 * n_files)


def test_lines_that_wait_in_a_checkpoint_keep_their_faults_and_numbers(tmp_path, monkeypatch):
    append(tmp_path / "a.log", {"at": 1}, "oops", {"at": 5}, "", "oops", {"at": 6}, "oops")
    append(tmp_path / "b.log", {"at": 2})
    plan = WatchPlan(
        Fields("y_true", "y_pred", [], time="at"), {"measured": Accumulator()}, 60, 60, Calendar(60)
    )
    names, position, found = Names([str(tmp_path)], [], {}, False), {}, []
    for n_lines in (3, 10):
        monkeypatch.setattr(merge, "_MAX_LINES", n_lines)
        with contextlib.closing(
            Stream(names, position, [], events.EventReader(plan, {}))
        ) as source:
            turn = next(turn for turn in source if turn.parts)
            position = from_bytes(Checkpoint({}, source.position()).to_bytes()).position
        faults = [turn.name_of(place).rpartition("/")[2] for place in turn.faults]
        found.append((turn.parts[0].rows.values("at"), faults))
    assert found == [([1, 2], ["a.log, line 2"]), ([5, 6], ["a.log, line 5", "a.log, line 7"])]


@pytest.mark.parametrize("restarts", [False, True])
def test_many_untidy_logs_give_each_line_once_in_order(tmp_path, monkeypatch, restarts):
    """They differ in pace and in their line ends, and a checkpoint may fall within a merge."""
    monkeypatch.setattr(stream, "_HELD_BYTES", 8000)
    monkeypatch.setattr(stream, "_LEAST_BYTES", 500)
    monkeypatch.setattr(merge, "_MAX_LINES", 70)
    chance, lines, bad = random.Random(0), [[] for _ in range(12)], []
    for n in range(1200):
        (owner,) = chance.choices(range(12), [20, *[2] * 10, 0.2])
        lines[owner] += [""] * (n % 41 == 0) + ["oops"] * (n % 53 == 0)
        bad += [f"{owner}.log, line {len(lines[owner])}"] * (n % 53 == 0)
        lines[owner].append(line(n).strip())
    for owner, texts in enumerate(lines):
        end = ["\n", "\r\n", "\r"][owner % 3]
        (tmp_path / f"{owner}.log").write_text(end.join(texts) + end * (owner % 2), newline="")
    names, position, found, faults = Names([str(tmp_path)], [], {}, False), {}, [], []
    while position is not None:
        with contextlib.closing(Stream(names, position, [], event_reader(), tick=2)) as source:
            position = None
            for turn in (turn for turn in source if turn.parts):
                found += turn.parts[0].rows.values("y_pred")
                faults += [turn.name_of(place).rpartition("/")[2] for place in turn.faults]
                saved = Checkpoint({}, source.position()).to_bytes()
                if restarts:
                    position = from_bytes(saved).position
                    break
    assert (found, sorted(faults)) == ([*range(1200)], sorted(bad))


@pytest.mark.parametrize("n_lines", [5, 100])
def test_more_logs_take_no_more_merges_or_parses(tmp_path, monkeypatch, n_lines):
    monkeypatch.setattr(stream, "_HELD_BYTES", 0)
    monkeypatch.setattr(stream, "_LEAST_BYTES", 1000)
    monkeypatch.setattr(stream, "_TURN_SECONDS", 60)
    chance = random.Random(0)
    for n in range(60):
        write(tmp_path / f"{n}.log", sorted(chance.sample(range(n, 18_000, 60), n_lines)))
    names, reader, blocks = Names([str(tmp_path)], [], {}, False), event_reader(), []
    parse, reader.parse = reader.parse, lambda data, role: blocks.append(data) or parse(data, role)
    with contextlib.closing(Stream(names, {}, [], reader)) as source:
        turns = [turn.parts[0].rows.values("at") for turn in source if turn.parts]
    times = [time for turn in turns for time in turn]
    assert (len(times), times) == (60 * n_lines, sorted(times))
    assert max(len(turns), len(blocks)) <= n_lines / 3


@pytest.mark.parametrize("is_long", [False, True])
def test_compressed_logs_past_the_limit_of_open_files(tmp_path, monkeypatch, is_long):
    """Short ones are opened for each read, and long ones are refused."""
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(follow, "_MAX_OPEN", 2)
    monkeypatch.setattr(follow, "_READ_BYTES", 1500 if is_long else 15_000)
    monkeypatch.setattr(stream, "_HELD_BYTES", 0)
    monkeypatch.setattr(stream, "_LEAST_BYTES", 500)
    for n in range(30):
        (tmp_path / f"{n}.log.gz").write_bytes(gzip.compress(text(range(n, 2400, 30)).encode()))
    names, limits = (
        Names([str(tmp_path)], [], {}, False),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(Stream(names, {}, [], event_reader())))
        spare = [os.dup(1) for _ in range(12)]
        for descriptor in spare:
            os.close(descriptor)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(spare), limits[1]))
        if is_long:
            stack.enter_context(pytest.raises(ValueError, match="ulimit -n"))
        found = [x for turn in source for part in turn.parts for x in part.rows.values("at")]
        assert (found, source.take_losses()) == ([*range(2400)], [])


def test_each_log_may_spell_times_in_its_own_way(tmp_path):
    spellings = [
        lambda n: 1_700_000_040 + n,
        lambda n: (1_700_000_040 + n) * 1000,
        lambda n: str(1_700_000_040 + n),
        lambda n: f"2023-11-14T22:14:{n:02}",
        lambda n: f"2023-11-14T23:14:{n:02}+01:00",
    ]
    for n in range(50):
        append(tmp_path / f"{n % 5}.log", {"at": spellings[n % 5](n)})
    names = Names([str(tmp_path)], [], {}, False)
    with contextlib.closing(Stream(names, {}, [], event_reader())) as source:
        times = [time for turn in source for part in turn.parts for time in part.rows.times]
    assert times == [1_700_000_040 + n for n in range(50)]


def test_logs_with_one_first_event_are_told_apart_without_a_look_at_each():
    chance, index = random.Random(0), LogIndex(has_times=True)
    logs = [b"\0" + chance.randbytes(chance.randrange(40)) for _ in range(200)]
    for number, checksums in enumerate(logs):
        index.add(number, Fingerprint(checksums, 9, "first", False).state())
    for checksums in [
        x[:n] + more for x in logs[::9] for n in (2, 7, 40) for more in (b"", b"new")
    ]:
        found = {*index.find(b"", Fingerprint(checksums, 9, "first", False))}
        agree = {n for n, x in enumerate(logs) if x[: len(checksums)] == checksums[: len(x)]}
        assert agree <= found
        assert len(checksums) == 1 or len(found - agree) < 10


def test_fingerprints_that_are_taken_together_are_those_taken_alone():
    find_events = functools.partial(event_reader().find_events, False)
    starts = [
        (banner * n_banners + text(range(n_events))).replace("\n", end).encode()[:cut]
        for banner, n_banners in [("", 0), ("\ufeff", 1), ("{}\n", 64), ("hi\n", 65), ("\n", 900)]
        for n_events in (0, 3, 256, 400)
        for end, cut in [("\n", None), ("\r", None), ("\r\n", -9)]
    ]
    alone = [Fingerprint.compute(start, find_events) for start in starts]
    assert [*Fingerprint.compute_all(starts, find_events)] == alone


def test_a_moved_folder_and_an_added_source_go_on_from_the_checkpoint(run, tmp_path):
    (tmp_path / "old").mkdir()
    append(tmp_path / "old/a.log", pair("x"))
    run("watch old/a.log --no-follow --checkpoint state")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    append(tmp_path / "new/a.log", pair("y"))
    append(tmp_path / "new/b.log", pair("z"))
    assert tallies(run("watch new --no-follow --checkpoint state").out, "events") == [3]
    (tmp_path / "new").rename(tmp_path / "newer")
    assert tallies(run("watch newer --no-follow --checkpoint state").out, "events") == [3]


@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n"])
def test_line_ends_and_a_byte_order_mark_make_no_difference(run, tmp_path, end):
    text = end.join(json.dumps(pair(at=n, pred="ab"[n % 2])) for n in range(4))
    for name in "ab":
        (tmp_path / f"{name}.log").write_text(text, "utf-8-sig", newline="")
    found = last(run("watch a.log b.log --time at --no-follow").out)
    assert (found["n_events"], found["n_malformed"], found["window"]["accuracy"]) == (8, 0, 0.5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nothing.log", "There is no file nothing.log"),
        ("'*.json' --no-follow", "There is no file *.json"),
        ("log --truth gold --id id", "not JSON Lines"),
        ("log --truth gold", "--truth needs --id"),
        ("log --truth log --id id", "also its own --truth"),
        ("kafka://127.0.0.1:9/a kafka://127.0.0.1:8/a", "Two topics have one name"),
        ("kafka://127.0.0.1:9", "kafka://HOST:PORT/TOPIC"),
    ],
)
def test_a_wrong_source_is_refused_by_name(run, tmp_path, line, words):
    append(tmp_path / "log", {"id": 1, "y_pred": 1})
    (tmp_path / "gold").write_text("id,y_true\n1,1\n")
    assert words in run(f"watch {line}", code=2).err
