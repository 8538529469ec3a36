"""Why a metric moved between two sets of counts: the mix of groups, of classes, or the model."""
