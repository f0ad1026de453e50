"""Checks gradients against answers that do not come from autodiff."""
