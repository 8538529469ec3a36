"""`watch` rewrites labels and places times as `report` does."""

import json

from streammetrics import combine


def write(path, *events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))


def test_answers_are_extracted_and_relabeled(run, tmp_path):
    answers = [{"y_true": 1, "y_pred": "It is yes"}, {"y_true": 0, "y_pred": "It is no"}]
    write(tmp_path / "a.jsonl", *answers)
    line = "watch a.jsonl --no-follow --checkpoint saved --extract 'is (.*)' --relabel yes=1"
    last = json.loads(run(f"{line},no=0").out.splitlines()[-1])
    assert (last["n_events"], last["window"]["accuracy"]) == (2, 1)
    assert "the fields changed" in run(f"{line},no=1", 2).err


def test_times_with_no_zone_are_set_aside_until_they_are_placed(run, tmp_path):
    write(tmp_path / "a.jsonl", {"y_true": 1, "y_pred": 1, "at": "2024-05-01 00:30"})
    line = "watch a.jsonl --no-follow --time at --tz America/New_York --every 1d"
    assert "--naive-times local" in run(f"{line} --history unplaced", 2).err
    run(f"{line} --history placed --naive-times local")
    (start,) = combine(tmp_path / "placed").timeline()["start"]
    assert str(start).startswith("2024-05-01T04:00")


def test_a_misspelt_relabel_is_pointed_out_once(run, tmp_path):
    events = [{"y_true": x, "y_pred": "cat"} for x in ("kitten", "mitten")]
    write(tmp_path / "a.jsonl", *events * 600)
    line = "watch a.jsonl --no-follow --relabel"
    assert run(f"{line} kiten=cat").err.count("Did you mean 'kitten'?") == 1
    assert run(f"{line} y_tru:kitten=cat").err.count("Did you mean 'y_true'?") == 1
    for _ in range(2):  # The second run reads no row.
        assert "Did you mean" not in run(f"{line} kitten=cat --checkpoint saved").err
