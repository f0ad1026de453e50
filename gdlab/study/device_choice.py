"""The devices for a study, from the work that its runs ask for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gdlab.config.study import Study
from gdlab.engine.devices import choose_devices
from gdlab.model.features.layout import GPU_DENSE_BYTES
from gdlab.study.runs import Resolved, Run


def devices_for(study: Study, runs: Sequence[Run]) -> tuple[Any, ...]:
    work = [_work_for_a_gpu(run.resolved) for run in runs]
    steps = [run.resolved.steps for run in runs]
    total = float(np.dot(np.array(work, float), steps))
    return choose_devices(study.device, total / max(*steps, 1), total)


def _work_for_a_gpu(resolved: Resolved) -> int:
    """A step's multiplications. Sparse batches count for none: they are walked entry by entry."""
    case, size = resolved.case, math.prod(resolved.weights_shape)
    large = case and resolved.batch_size and case.n * size * 8 >= GPU_DENSE_BYTES
    if case and large and case.layouts(resolved.setting.dtype, "gpu", 1)[0].sparse:
        return 0
    return (resolved.batch_size or (case.n if case else 1)) * size
