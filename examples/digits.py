"""Write two models' cross-validated predictions on handwritten digits to a CSV file.

    python examples/digits.py build/digits.csv

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin
and C. Kaynak (1998), from the UCI Machine Learning Repository, under CC BY 4.0.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB


def main(path: Path) -> None:
    pixels, digits = load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=500)
    scores = cross_val_predict(model, pixels / 16, digits, method="predict_proba")
    ink = pixels.sum(axis=1)
    columns = {
        "y_true": digits,
        "y_pred": scores.argmax(axis=1),
        "baseline": cross_val_predict(GaussianNB(), pixels, digits),
        "ink": np.where(ink > np.median(ink), "heavy", "light"),
        **{f"p{digit}": scores[:, digit].round(6) for digit in range(10)},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", nargs="?", type=Path, default="digits.csv")
    main(parser.parse_args().path)
