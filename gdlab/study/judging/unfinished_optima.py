"""What a folder keeps of optima that ran out of time, so that the next command carries on."""

from collections.abc import Mapping

import numpy as np

from gdlab.optimum.answers import Question
from gdlab.results.store import Folder
from gdlab.study.cases import Case
from gdlab.study.checkpoints import UNFINISHED_OPTIMA
from gdlab.study.judging.questions import OnesAsFeature
from gdlab.study.planning import digest


class UnfinishedOptima:
    """Without a folder, it lasts for one call."""

    def __init__(self, folder: Folder | None) -> None:
        self._folder = folder
        saved = (folder and folder.load_checkpoint(UNFINISHED_OPTIMA)) or {}
        # The factor on the time allowed. It grows where that time is too short for a single step.
        self.patience = float(saved.pop("patience", 1))
        self._weights = saved

    def starts(self, questions: list[Question]) -> dict[Question, np.ndarray]:
        if not self._weights:
            return {}
        return {
            each: self._weights[key] for each in questions if (key := _key(each)) in self._weights
        }

    def update(
        self, solved: list[Question], reached: Mapping[Question, np.ndarray], patience: float
    ) -> None:
        """Forgets the solved questions, and keeps the weights that others have reached."""
        finished = self._weights.keys() & map(_key, solved) if self._weights else set()
        if not (finished or reached or patience != self.patience):
            return
        self._weights = {key: each for key, each in self._weights.items() if key not in finished}
        self._weights |= {_key(question): each for question, each in reached.items()}
        self.patience = patience
        if self._folder is None:
            return
        if self._weights or patience > 1:
            arrays = self._weights | {"patience": np.array(patience)}
            self._folder.save_checkpoint(UNFINISHED_OPTIMA, arrays)
        else:
            self._folder.drop_checkpoints([UNFINISHED_OPTIMA])


def _key(question: Question) -> str:
    if question.is_composite:  # it starts afresh
        return ""
    case = question.case
    written_out = isinstance(case, OnesAsFeature)
    case = case.case if isinstance(case, OnesAsFeature) else case
    assert isinstance(case, Case)
    rows = case.source.digest, case.fold, case.units.scale is None
    return digest(
        rows,
        case.intercept and not written_out,
        case.reduction,
        question.loss,
        question.l2,
        question.l1,
    )
