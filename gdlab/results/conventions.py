"""What stored ids and statuses mean. A change here changes the results format."""

from collections.abc import Iterable

# With the data, these make a problem. Its id depends on their order.
MODEL_KEYS = ("loss", "objective", "l2", "l1", "intercept", "reduction")
PENALTY_KEY = "model.penalty"
CONSTRAINT_KEY = "model.constraint"
NETWORK_KEY = "model.network"
# These are written only when they are set, so a problem without them keeps its id.
OPTIONAL_KEYS = (
    PENALTY_KEY,
    CONSTRAINT_KEY,
    "model.penalize_intercept",
    "model.convex",
    NETWORK_KEY,
)
# The measures that every curve has, in the order of their columns.
FIXED_MEASURES = ("objective", "loss", "grad_norm", "accuracy", "gap", "test_loss", "test_accuracy")
# The columns of `runs` that say how a run went.
RESULT_COLUMNS = (
    "run_id",
    "seed",
    "status",
    "nan_step",
    "step",
    "passes",
    "seconds",
    *FIXED_MEASURES,
)
# A user's measure cannot be named after one of these.
RESERVED_COLUMNS = {
    *RESULT_COLUMNS,
    *("method", "fold", "use", "sampling", "record", "dtype", "intercept", "reduction", "init"),
    *("setting_id", "problem_id", "data_id", "source", "settings", "n", "mu", "L", "Lmax"),
    *("l2", "l1", "learning_rate", "batch_size", "steps", "epochs"),
    *("optimum", "optimum_error", "optimum_distance", "optimum_note"),
}
# These methods seek a classifier, not the objective's minimum or probabilities.
OTHER_AIMS = {"pla", "pocket", "least_squares"}
# The gradient of these losses need not be small near a minimum.
KINKED = ("hinge", "perceptron")


def penalty_keys(written: Iterable[str]) -> list[str]:
    """Those of a setting's keys that describe its further penalties, and so its problem too."""
    return sorted(key for key in written if key.startswith(OPTIONAL_KEYS))
