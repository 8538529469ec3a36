"""Entity scores of dslim/bert-base-NER under Hugging Face's Trainer. It downloads 430 MB.

    python examples/entities.py

The sentences were written for this example, and are model-labelled: a language model marked their
entities. So few show how the parts fit, and say little about the tagger.
"""

import re
import tempfile

import transformers

from streammetrics import SpanAccumulator
from streammetrics.engines.transformers import compute_metrics

MODEL = "dslim/bert-base-NER"
SENTENCES = [
    "[PER Marie Curie] moved from [LOC Warsaw] to [LOC Paris] in 1891 .",
    "The [ORG World Health Organization] has its seat in [LOC Geneva] .",
    "[PER Ada Lovelace] wrote to [PER Charles Babbage] about his engine .",
    "Ferries from [LOC Helsinki] cross the [LOC Baltic Sea] to [LOC Tallinn] .",
    "[ORG Toyota] and [ORG Honda] are [MISC Japanese] makers of cars .",
    "[ORG Liverpool] won the [MISC Champions League] in [LOC Istanbul] .",
    "The [LOC Amazon] carries more water than the [LOC Nile] .",
    "[PER Chinua Achebe] wrote his novels in [MISC English] .",
    "Rain is expected in the afternoon .",
    "the train to [LOC lisbon] left before [PER magellan] could have seen one .",
]


def tagged(sentence):
    """Its words, and a tag for each."""
    for kind, entity, word in re.findall(r"\[(\w+) (.*?)\]|(\S+)", sentence):
        for place, part in enumerate((entity or word).split()):
            yield part, f"{'I' if place else 'B'}-{kind}" if kind else "O"


def encoded(sentence, tokenizer, ids):
    """Only the first piece of a word has a label. The others have -100."""
    words, tags = zip(*tagged(sentence), strict=True)
    row = tokenizer(list(words), is_split_into_words=True)
    owners = row.word_ids()
    firsts = (None if a == b else a for a, b in zip(owners, [None, *owners], strict=False))
    return {**row, "labels": [-100 if word is None else ids[tags[word]] for word in firsts]}


def main():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL)
    entities = compute_metrics(SpanAccumulator(model.config.id2label))
    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(
                folder, per_device_eval_batch_size=4, batch_eval_metrics=True, report_to=[]
            ),
            transformers.DataCollatorForTokenClassification(tokenizer),
            compute_metrics=entities,
        )
        rows = [encoded(sentence, tokenizer, model.config.label2id) for sentence in SENTENCES]
        figures = trainer.evaluate(rows)
    print(entities.accumulator.report())
    print(f"Entity F1: {figures['eval_micro-f1']:.2f}")
    return trainer, rows, figures


if __name__ == "__main__":
    main()
