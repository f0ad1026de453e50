"""The measures in a curve's row. Kept out of `store`, so that a config loads without pandas."""

MEASURES = ("objective", "loss", "grad_norm", "accuracy", "gap", "test_loss", "test_accuracy")
