import os
import signal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streammetrics
from streammetrics import Accumulator, Slices
from tests.command import ROOT
from tests.engines.shards import ONE_PASS, TABLES
from tests.kinds import CASES, as_table

# Ten copies of the rows with no truth would be refused as a biased sample.
LABELLED = [table.filter(table["y_true"].is_valid()) for table in TABLES]
LABELLED_PASS = ONE_PASS.empty().update(*pa.concat_tables(LABELLED).select([0, 1]).columns)

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def dask(needs):
    distributed = needs(module="distributed")
    import dask.array
    import dask.dataframe

    import streammetrics.engines.dask  # noqa: F401

    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"PYTHONPATH": str(ROOT)},
    )
    with cluster, distributed.Client(cluster):
        yield dask


def accumulate(*arguments, **options):
    return streammetrics.engines.dask.accumulate(*arguments, **options)


def frame_of(dask, tables):
    frames = [table.to_pandas(types_mapper=pd.ArrowDtype) for table in tables]
    return dask.dataframe.from_delayed(
        list(map(dask.delayed, frames)), frames[0][:0], verify_meta=False
    )


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_kind_equals_one_pass(dask, case):
    rows = case.rows(0, 200)
    table, columns = as_table(rows)
    frame = frame_of(dask, [table[start : start + 10] for start in range(0, 200, 10)])
    assert accumulate(frame, **columns, into=case.empty()) == rows.into(case.empty())


def test_slices_and_clusters_come_from_frames_arrays_and_series(dask):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 40, (400, 5)) % [2, 2, 3, 40, 40], columns=[*"tpabu"])
    blank, frame = Slices(Accumulator(), bins={"b": [9]}), dask.dataframe.from_pandas(rows, 4)
    expected = blank.empty().update(rows.t, rows.p, group=rows[["a", "b"]], cluster=rows.u)
    assert accumulate(frame, *"tp", group=[*"ab"], cluster="u", into=blank.empty()) == expected
    for x in (frame, {name: dask.array.from_array(rows[name].to_numpy(), 70) for name in rows}):
        keys = {"a": x["a"], "b": x["b"]}
        found = accumulate(x["t"], x["p"], group=keys, cluster=x["u"], into=blank.empty())
        assert found == expected
        dealt = accumulate(x["t"], x["p"], group=keys, cluster=True)
        assert dealt.total.interval("macro-f1").estimate == expected.total.f1("macro")
        with pytest.raises(ValueError, match="'count' of the slices another name"):
            accumulate(x["t"], x["p"], group={"count": x["a"]})


def test_uneven_empty_and_null_shards(dask):
    assert accumulate(frame_of(dask, TABLES), into=ONE_PASS.empty()) == ONE_PASS
    assert accumulate(frame_of(dask, TABLES[1:2])) == Accumulator()
    with pytest.raises(ValueError, match="y_true has a missing value"):
        accumulate(frame_of(dask, TABLES))
    with pytest.raises(ValueError, match="The columns are 'y_true', 'y_pred'"):
        accumulate(frame_of(dask, TABLES), "label")


def test_arrays_with_unlike_chunks(dask):
    random = np.random.default_rng(0)
    true, scores, weights = random.integers(0, 4, 100), random.random((100, 4)), random.random(100)
    t, s, w = (
        dask.array.from_array(a, n) for a, n in ((true, 30), (scores, (7, 2)), (weights, 50))
    )
    expected = Accumulator().update(true, scores, sample_weight=weights, group=true)
    assert accumulate(t, s, sample_weight=w, group=t) == expected
    with pytest.raises(ValueError, match="100 rows"):
        accumulate(t, s[:50])


def test_earlier_counts_are_added_once_and_a_graph_can_be_computed_twice(dask):
    frame, into = frame_of(dask, LABELLED * 10).persist(), LABELLED_PASS.copy()
    lazy = accumulate(frame, into=into, compute=False)
    assert lazy.compute() == lazy.persist().compute() == lazy.compute() == sum([LABELLED_PASS] * 11)
    assert into == LABELLED_PASS
    assert accumulate(frame, into=into) is into
    assert into == sum([LABELLED_PASS] * 11)


def test_a_worker_may_die_midway(dask, tmp_path):
    def die_once(part, partition_info=None):
        if partition_info["number"] == 22 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    frame = frame_of(dask, LABELLED * 10)
    frame = frame.map_partitions(die_once, meta=frame._meta)
    assert accumulate(frame, into=ONE_PASS.empty()) == sum([LABELLED_PASS] * 10)
    assert (tmp_path / "died").exists()


def test_two_series_are_counted_side_by_side(needs):
    dd = needs(module="dask.dataframe")
    from streammetrics.engines.dask import accumulate

    frame = dd.from_dict({"t": [0, 1, 1, 0], "p": [0, 1, 0, 0], "g": [*"aabb"]}, npartitions=2)
    expected = Accumulator().update([0, 1, 1, 0], [0, 1, 0, 0], group=[*"aabb"])
    assert accumulate(frame["t"], frame["p"], group=frame["g"]) == expected
