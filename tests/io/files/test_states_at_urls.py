"""States on a web server, and on a real S3 server."""

import json
import traceback

import pandas as pd
import pytest
from sklearn.metrics import classification_report

from streammetrics import Accumulator, combine, evaluate, load

COUNTS = Accumulator().update([0, 1, 1], [0, 1, 0])
CSV = "y_true,y_pred\n0,0\n1,1\n1,0\n"


def test_a_state_is_read_from_a_web_server(run, web, tmp_path):
    web.files |= {"/a.state": COUNTS.to_bytes(), "/a.csv": CSV.encode()}
    url, table = (f"http://{web.host}/a.{suffix}?sig=SECRET" for suffix in ("state", "csv"))
    assert load(url) == combine([url, url.replace("SECRET", "OTHER")]) == COUNTS
    for line in (f"merge {url}", f"report {table} --baseline {url} --fail-if-worse accuracy=0"):
        for form in ("text", "json", "html"):
            assert "SECRET" not in "".join(run(f"{line} --format {form} --save kept"))
            assert b"SECRET" not in (tmp_path / "kept").read_bytes()


def test_a_query_may_name_the_state(web):
    class ByQuery(dict):
        def get(self, _):
            return Accumulator().update([1], [1]).to_bytes()

    web.files = ByQuery()
    assert combine([f"http://{web.host}/get?name={name}" for name in "ab"]).n_samples == 2


@pytest.mark.parametrize(
    "name", ["absent.state?sig=SECRET", "a.state?expired=SECRET", "a.csv?SECRET"]
)
@pytest.mark.parametrize("login", ["", "me:SECRET@"])
def test_no_message_holds_the_query_or_the_password(run, web, tmp_path, name, login):
    web.files |= {"/a.state": COUNTS.to_bytes(), "/a.csv": CSV.encode()}
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / "log").write_text('{"y_true": 1, "y_pred": 1}\n')
    url = f"http://{login}{web.host}/{name}"
    for line in (
        *(f"report a.csv {flag} {url}" for flag in ("--baseline", "--save", "--checkpoint")),
        *(f"watch log --no-follow {flag} {url}" for flag in ("--reference", "--checkpoint")),
        *(f"watch log --no-follow {flag} {url}" for flag in ("--history", "--kafka-config")),
        f"watch log --no-follow --id id --truth {url}",
        f"watch {url} --no-follow",
        f"merge {url}",
        f"backtest {url} --reference-until 2024-01-01",
    ):
        told = "".join(run(line, 2))
        assert "Error: " in told
        assert "SECRET" not in told, line
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "log"}
    for call in (load, combine, COUNTS.save, lambda url: evaluate("a.csv", checkpoint=url)):
        with pytest.raises((OSError, ValueError)) as failure:
            call(url)
        assert "SECRET" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*left out")
def test_states_go_to_a_bucket_and_come_back(s3):
    for path in ("a", "copy", "dt=1/b"):
        (COUNTS if path != "dt=1/b" else COUNTS.empty().update([1], [1])).save(
            f"{s3.url}/{path}.state"
        )
    assert load(f"{s3.url}/a.state") == combine(f"{s3.url}/*.state") == COUNTS
    assert combine(s3.url) == combine(f"{s3.url}/") == COUNTS + Accumulator().update([1], [1])
    with pytest.raises(FileNotFoundError, match="absent: No such file"):
        combine(f"{s3.url}/absent")


@pytest.mark.full
def test_save_does_not_overwrite_a_table_in_a_bucket(s3, run):
    s3.store.pipe(f"{s3.url}/a.csv", CSV.encode())
    s3.store.pipe(f"{s3.url}/b.csv", CSV.encode())
    assert "did not write" in run(f"report --save {s3.url}/a.csv {s3.url}/b.csv", 2).err
    assert s3.store.cat(f"{s3.url}/a.csv") == CSV.encode()


@pytest.mark.full
def test_workers_save_to_a_bucket_and_a_gate_reads_their_total(s3, run, published, tmp_path):
    table = pd.read_csv(published / "yardstick_hpc_cv.csv")
    for worker, attempt in ((0, 1), (1, 1), (2, 1), (1, 2)):
        table[worker::3].to_csv(tmp_path / f"{worker}.csv")
        run(f"report {worker}.csv --save {s3.url}/parts/{worker}-{attempt}.state")
    printed = run(f"merge {s3.url}/parts --save {s3.url}/released.state")
    assert printed.out == classification_report(table.y_true, table.y_pred)
    assert "is left out, since it repeats" in printed.err
    table.assign(worse=table.y_pred.mask(table.index % 25 == 0, "M")).to_csv(tmp_path / "t.csv")
    gate = f"report t.csv --baseline {s3.url}/released.state --fail-if-worse accuracy=0.01"
    assert json.loads(run(f"{gate} --format json").out)["gate"]["passed"]
    assert "accuracy fell by" in run(f"{gate} --pred worse", 1).err
