"""Published results, run again from the configs under configs/."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.reproduce import homework, lecture, papers, tutorial
from experiments.reproduce.studies import Finding
from gdlab.data.readers.collection import data_folder


class Reproduction(NamedTuple):
    source: str
    # Runs the study, draws it on the figure, and returns the numbers to compare.
    make: Callable[[Figure], list[Finding]]
    files: tuple[str, ...] = ()

    def lacks(self) -> str:
        """What to do about a data file that is not there, or "" if all are. Nothing is fetched."""
        absent = [name for name in self.files if not (data_folder() / name).is_file()]
        return f"put {' and '.join(absent)} in {data_folder()}" if absent else ""


LECTURE = "Magdon-Ismail, Learning From Data, lecture 9"
HOMEWORK = "Learning From Data, Caltech homework"
REPRODUCTIONS = {
    "tutorial": Reproduction("University of Melbourne, COMP90049, 2022", tutorial.fruit),
    "step-sizes": Reproduction(LECTURE, lecture.step_sizes),
    "gd-and-sgd": Reproduction(LECTURE, lecture.gd_and_sgd),
    "single-valley": Reproduction(LECTURE, lecture.single_valley),
    "local-valley": Reproduction(LECTURE, lecture.local_valley),
    "squared-error": Reproduction(LECTURE, lecture.squared_error),
    "digits": Reproduction(LECTURE, lecture.digits),
    "usps": Reproduction(LECTURE, lecture.usps, ("features.train", "features.test")),
    "homework-pla": Reproduction(HOMEWORK, homework.pla),
    "homework-least-squares": Reproduction(HOMEWORK, homework.least_squares),
    "homework-sgd": Reproduction(HOMEWORK, homework.sgd),
    "homework-surface": Reproduction(HOMEWORK, homework.surface),
    "large-steps": Reproduction("Wu, Bartlett, Telgarsky and Yu, COLT 2024", papers.large_steps),
    "implicit-bias": Reproduction("Soudry et al., JMLR 2018", papers.implicit_bias),
    "reshuffling": Reproduction(
        "Mishchenko, Khaled and Richtárik, NeurIPS 2020", papers.reshuffling, ("w8a",)
    ),
    "variance-reduction": Reproduction(
        "GD, SGD, SVRG and SAGA on a9a", papers.variance_reduction, ("a9a",)
    ),
}
