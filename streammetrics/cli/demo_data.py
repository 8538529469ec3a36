"""The synthetic rows of `streammetrics demo`, and the two small models that predict them."""

import numpy as np

from streammetrics.arrays import Array

_CLASSES = np.array(["cat", "dog", "fox"])
_CLASS_SHARES = [0.5, 0.35, 0.15]
# The mean of four features for each class. Foxes lie nearer to dogs than to cats.
_MEANS = np.array([[0, 0, 0, 0], [2.5, 1, 2, 0], [2.5, 2.5, 1, 2]])
_CAMERAS = np.array(["day", "night"])
_CAMERA_NOISE = np.array([0.8, 1.3])


def simulate_predictions() -> dict[str, list[str]]:
    """Return columns of labels. `y_pred` sees all four features, and `baseline` only two.

    They are lists, which in batches this small are counted without compiling a kernel.
    """
    random = np.random.default_rng(0)
    train_features, train_classes, _ = _draw_points(random, 1000)
    features, classes, cameras = _draw_points(random, 3000)
    centroids = np.array([train_features[train_classes == x].mean(axis=0) for x in range(3)])
    squared_gaps = (features[:, np.newaxis] - centroids) ** 2  # by row, class and feature
    return {
        "y_true": _CLASSES[classes].tolist(),
        "y_pred": _CLASSES[squared_gaps.sum(axis=2).argmin(axis=1)].tolist(),
        "baseline": _CLASSES[squared_gaps[..., :2].sum(axis=2).argmin(axis=1)].tolist(),
        "camera": _CAMERAS[cameras].tolist(),
    }


def _draw_points(random: np.random.Generator, n_rows: int) -> tuple[Array, Array, Array]:
    """Return the features, the class and the camera of each point."""
    classes = random.choice(len(_CLASSES), n_rows, p=_CLASS_SHARES)
    cameras = random.integers(len(_CAMERAS), size=n_rows)
    noise = random.normal(size=(n_rows, _MEANS.shape[1])) * _CAMERA_NOISE[cameras, np.newaxis]
    return _MEANS[classes] + noise, classes, cameras
