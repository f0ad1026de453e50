"""What stored ids and statuses mean. A change here changes the results format."""

# With the data, these make a problem. Its id depends on their order.
MODEL_KEYS = ("loss", "objective", "l2", "l1", "intercept", "reduction")
# The measures that every curve has, in the order of their columns.
MEASURES = ("objective", "loss", "grad_norm", "accuracy", "gap", "test_loss", "test_accuracy")
# These methods seek a classifier, not the objective's minimum or probabilities.
OTHER_AIMS = {"pla", "pocket", "least_squares"}
