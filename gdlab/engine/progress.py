"""The arrays that a run carries from step to step."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from gdlab.methods.base import Turn

RUNNING = -1


class Allowance(NamedTuple):
    """A budget in passes, for a method whose steps differ in what they spend."""

    passes: Any  # less the batches that have been read
    step: Any  # the next one


class Progress(NamedTuple):
    """What a step changes."""

    weights: Any
    state: Any  # the method's
    extra_passes: Any
    info: dict[str, Any]  # what the method last told of its step
    finite_steps: Any = None  # the steps before the first NaN or infinity, where they are counted
    allowance: Allowance | None = None

    @property
    def spent(self) -> Any:
        return self.allowance is not None and self.extra_passes >= self.allowance.passes

    def after_counting(self, turn: Turn) -> "Progress":
        """With this step in `finite_steps` and in the allowance, where those are kept."""
        count, allowance = self.finite_steps, self.allowance
        if count is not None:
            count += (count == turn.t) & jnp.isfinite(jnp.sum(self.weights))
        if allowance is not None:
            allowance = Allowance(allowance.passes - turn.share, turn.t + 1)
        return self._replace(finite_steps=count, allowance=allowance)

    def reached(self, stop: Any) -> Any:
        """Where steps towards `stop` have ended: sooner, if a run has just spent its passes."""
        if self.allowance is None:
            return stop
        return jnp.where(self.spent.any(), self.allowance.step.max(), stop)

    def without_spent_allowances(self) -> "Progress":
        """A run that has been stopped for its passes must not halt the others' steps again."""
        if self.allowance is None:
            return self
        passes = jnp.where(self.spent, jnp.inf, self.allowance.passes)
        return self._replace(allowance=self.allowance._replace(passes=passes))


class Snapshot(NamedTuple):
    """A run as it is reported."""

    weights: Any
    extra_passes: Any
    info: dict[str, Any]


class Ending(NamedTuple):
    """When and where a run stopped. It may go on computing beside others, but that is ignored."""

    stopped_at: Any  # the step, or RUNNING
    last: Snapshot  # at the stop, or until then at the end of the latest epoch
    out_of_passes: Any = None  # whether that alone stopped it, under an allowance


class Batches(NamedTuple):
    """The row numbers for some steps in a row."""

    rows: Any  # (steps + 1, batch size), since a step may also look at the next batch
    scale: Any  # makes a batch's part of the objective an estimate of the whole
    first_step: Any
    corrections: Any = None  # like `rows`: 1/(n × chance), where rows differ in their chances
