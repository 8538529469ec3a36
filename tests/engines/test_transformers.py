"""Real Trainers, held to scikit-learn and seqeval."""

import runpy

import numpy as np
import pytest
from seqeval import metrics as seqeval
from sklearn import metrics as sk

from streammetrics import Accumulator, ScoreAccumulator, SpanAccumulator
from streammetrics.engines.transformers import compute_metrics
from tests.command import ROOT

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]
TAGS = ["O", "B-x", "I-x", "B-y", "I-y"]
MODES = [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}]


@pytest.fixture
def trainer(needs, tmp_path, monkeypatch):
    """Builds one around a tiny BERT with random weights, with rows of unlike lengths."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    torch, transformers = needs(module="torch"), needs(module="transformers")

    def padded(rows):
        def column(name, fill):
            values = [torch.tensor(row[name]) for row in rows]
            is_ragged = values[0].ndim and not values[0].is_floating_point()
            return (
                torch.nn.utils.rnn.pad_sequence(values, True, fill)
                if is_ragged
                else torch.stack(values)
            )

        return {"input_ids": column("input_ids", 0), "labels": column("labels", -100)}

    def build(task, metrics, label, config=None, **options):
        torch.manual_seed(0)
        random = np.random.default_rng(0)
        sizes = {
            "hidden_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "intermediate_size": 8,
        }
        config = transformers.BertConfig(
            vocab_size=50, num_labels=5, initializer_range=1.0, **sizes, **config or {}
        )
        rows = [
            {"input_ids": random.integers(1, 50, n), "labels": label(random, n)}
            for n in random.integers(1, 12, 45)
        ]
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_eval_batch_size=8, report_to=[], disable_tqdm=True, **options
        )
        model = getattr(transformers, f"BertFor{task}Classification")(config).eval()
        batches = [padded(rows[start : start + 8]) for start in range(0, 45, 8)]
        logits = [row.detach().numpy() for batch in batches for row in model(**batch).logits]
        built = transformers.Trainer(
            model, arguments, padded, eval_dataset=rows, compute_metrics=metrics
        )
        return built, [row["labels"] for row in rows], logits

    return build


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_sequence_classification(trainer, mode):
    metrics, config = compute_metrics(Accumulator()), {"output_hidden_states": True}
    built, true, logits = trainer(
        "Sequence", metrics, lambda random, _: random.integers(5), config, **mode
    )
    for _ in range(2):
        expected = sk.f1_score(true, np.argmax(logits, 1), average="macro")
        assert built.evaluate()["eval_macro-f1"] == pytest.approx(expected)
        assert metrics.accumulator.n_samples == 45


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_multilabel_scores(trainer, mode):
    metrics = compute_metrics(ScoreAccumulator(multilabel=True, logits=True), "micro-roc-auc")
    built, true, logits = trainer(
        "Sequence", metrics, lambda random, _: random.random(5).round(), **mode
    )
    expected = sk.roc_auc_score(true, logits, average="micro")
    assert built.evaluate()["eval_micro-roc-auc"] == pytest.approx(expected)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_token_classification(trainer, mode):
    built, true, logits = trainer(
        "Token",
        compute_metrics(Accumulator()),
        lambda random, n: random.integers(0, 5, n),
        **mode,
    )
    pred = [scores[: len(row)].argmax(1) for row, scores in zip(true, logits, strict=True)]
    tags = [[[TAGS[i] for i in row] for row in side] for side in (true, pred)]
    for reduced in (None, lambda logits, _: logits.argmax(-1)):
        built.preprocess_logits_for_metrics = reduced
        built.compute_metrics = compute_metrics(SpanAccumulator(TAGS))
        assert built.evaluate()["eval_micro-f1"] == pytest.approx(seqeval.f1_score(*tags))
        for acc in (Accumulator(), Accumulator(ignore_index=255)):
            built.compute_metrics = compute_metrics(acc, "accuracy")
            assert built.evaluate()["eval_accuracy"] == pytest.approx(seqeval.accuracy_score(*tags))


def test_padding_is_ignored_beside_a_lower_ignore_index():
    metrics = compute_metrics(Accumulator(ignore_index=-999), "accuracy")
    assert metrics((np.array([1, 0, 0]), np.array([1, -100, -999]))) == {"accuracy": 1}


def test_batches_are_not_kept_and_an_interrupted_evaluation_leaves_nothing(trainer):
    import weakref

    metrics, seen = compute_metrics(Accumulator()), []

    def watched(logits, _):
        assert not any(earlier() is not None for earlier in seen[:-1])
        seen.append(weakref.ref(logits))
        if len(seen) == 4:
            raise KeyboardInterrupt
        return logits

    options = {"batch_eval_metrics": True}
    built, true, _ = trainer(
        "Token", metrics, lambda random, n: random.integers(0, 5, n), **options
    )
    built.preprocess_logits_for_metrics = watched
    with pytest.raises(KeyboardInterrupt):
        built.evaluate()
    seen[:] = [lambda: None] * 4
    built.evaluate()
    assert metrics.accumulator.n_samples == sum(map(len, true))


def test_the_example_of_a_real_tagger_equals_seqeval(needs, monkeypatch):
    needs(module="transformers")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    trainer, rows, figures = runpy.run_path(ROOT / "examples/entities.py")["main"]()
    logits, labels, _ = trainer.predict(rows)
    names, kept = trainer.model.config.id2label, labels != -100
    true, pred = (
        [[names[i] for i in row[k]] for row, k in zip(side, kept, strict=True)]
        for side in (labels, logits.argmax(-1))
    )
    assert 0.7 < figures["eval_micro-f1"] == pytest.approx(seqeval.f1_score(true, pred))


@pytest.fixture
def gpt2(needs, tmp_path, monkeypatch):
    """Builds a Trainer around an untrained GPT-2, and gives its accuracy on the next token."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    torch, transformers = needs(module="torch"), needs(module="transformers")

    def build(vocab_size, model_class="GPT2LMHeadModel", **options):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=vocab_size, n_positions=12, n_embd=64, n_layer=1, n_head=1
        )
        model = getattr(transformers, model_class)(config).eval()
        ids = torch.randint(2 if "Token" in model_class else vocab_size, (20, 12))
        ids[:, 5] = ids[:, 4]  # it mostly repeats its input, and so gets these right
        labels = ids.masked_fill(torch.arange(12) > torch.randint(6, 12, (20, 1)), -100)
        rows = [{"input_ids": x, "labels": y} for x, y in zip(ids, labels, strict=True)]
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_eval_batch_size=8, report_to=[], disable_tqdm=True, **options
        )
        built = transformers.Trainer(model, arguments, eval_dataset=rows)
        return built, labels.tolist(), model(ids).logits.argmax(-1).tolist()

    return build


def token_accuracy(true, pred, ahead):
    pairs = [x for t, p in zip(true, pred, strict=True) for x in zip(t[ahead:], p, strict=False)]
    return np.mean([label == guess for label, guess in pairs if label != -100])


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("vocab_size", [50, 1200])
def test_a_causal_model_is_refused_until_it_is_shifted(gpt2, vocab_size, mode):
    built, true, pred = gpt2(vocab_size, **mode)
    assert 0 < token_accuracy(true, pred, 1) < 0.2 < 0.8 < token_accuracy(true, pred, 0)
    for reduced in (None, lambda logits, _: logits.argmax(-1)):
        built.preprocess_logits_for_metrics = reduced
        built.compute_metrics = compute_metrics(Accumulator(), "accuracy")
        with pytest.raises(ValueError, match="Pass shift=True"):
            built.evaluate()
        for shift in (True, False):
            built.compute_metrics = compute_metrics(Accumulator(), "accuracy", shift=shift)
            expected = token_accuracy(true, pred, int(shift))
            assert built.evaluate()["eval_accuracy"] == pytest.approx(expected)


def test_a_tagger_on_a_decoder_needs_no_shift(gpt2):
    built, true, pred = gpt2(1200, "GPT2ForTokenClassification")
    built.compute_metrics = compute_metrics(Accumulator(), "accuracy")
    assert built.evaluate()["eval_accuracy"] == pytest.approx(token_accuracy(true, pred, 0))


def test_with_no_trainer_over_a_thousand_classes_per_token_need_shift():
    labels = np.array([[5, 1000, 7]])
    logits = np.eye(1001)[labels]
    for blank, output in [
        (Accumulator(), logits),
        (Accumulator(), labels),
        (ScoreAccumulator(max_bins=0), logits),
    ]:
        with pytest.raises(ValueError, match="over 1,000 classes"):
            compute_metrics(blank)((output, labels))
        for shift, right in [(False, 1), (True, 0)]:
            metrics = compute_metrics(blank, "accuracy", shift=shift)
            assert metrics((output, labels)) == {"accuracy": right}


def test_many_classes_per_row_and_a_thousand_per_token_need_no_shift():
    tokens, classes = np.array([[5, 999, 9999]]), np.array([5, 1999])
    metrics = compute_metrics(Accumulator(ignore_index=9999), "accuracy")
    for output, labels in [
        (np.eye(1000)[tokens.clip(0, 999)], tokens),
        (tokens.clip(0, 999), tokens),
        (np.eye(2000)[classes], classes),
        (np.eye(2000)[classes], classes[:, None]),
    ]:
        assert metrics((output, labels)) == {"accuracy": 1}


def test_wrong_calls_name_a_way_out_that_the_trainer_has():
    with pytest.raises(ValueError, match="True or False"):
        compute_metrics(Accumulator(), shift="no")
    with pytest.raises(ValueError, match="for each token"):
        compute_metrics(Accumulator(), shift=True)((np.eye(3), np.arange(3)))
    metrics = compute_metrics(Accumulator(), "accuracy")
    with pytest.raises(ValueError, match="preprocess_logits_for_metrics"):
        metrics((np.zeros((2, 3, 4, 4)), np.zeros((2, 16, 16), int)))  # as SegFormer's are
    for labels in ((np.arange(3),) * 2, [(np.arange(3),) * 2]):
        with pytest.raises(ValueError, match="label_names"):
            metrics(([np.eye(3)], labels))
    flags = np.array([[1, 1, 0], [0, 1, 1]])
    with pytest.raises(ValueError, match=r"MultilabelAccumulator.* labels=\[0, 1\]"):
        metrics((flags, flags))
    assert compute_metrics(Accumulator([0, 1]), "accuracy")((flags, flags)) == {"accuracy": 1}
