"""Draws the figures of the README and docs/gallery.md again, into docs/figures/."""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from PIL import Image

import gdlab
from experiments.reproduce import REPRODUCTIONS
from experiments.reproduce.drawing import blank_figure
from experiments.reproduce.studies import CONFIGS

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
# For each config, the gallery's names for figures of its report.
FROM_REPORTS = {
    "quickstart": {"quickstart": "convergence_passes", "quickstart-step-size": "step_size"},
    "lecture/digits": {"digits-boundary": "boundary"},
}
FROM_REPRODUCTIONS = (
    "step-sizes",
    "local-valley",
    "large-steps",
    "reshuffling",
    "variance-reduction",
)


def main() -> None:
    for config, figures in FROM_REPORTS.items():
        with TemporaryDirectory() as folder:
            gdlab.run(CONFIGS / f"{config}.yaml", out=folder)
            for name, figure in figures.items():
                keep(name, Path(folder, "figures", f"{figure}.png"))
    for name in FROM_REPRODUCTIONS:
        if remedy := REPRODUCTIONS[name].lacks():
            print(f"Left {name}.png as it is. To draw it, {remedy}.", file=sys.stderr)
            continue
        with blank_figure() as drawn, io.BytesIO() as png:
            REPRODUCTIONS[name].make(drawn)
            drawn.savefig(png)
            keep(name, png)


def keep(name: str, png: Path | BinaryIO) -> None:
    """With a palette, which takes a third of the space in the repository."""
    target = FIGURES / f"{name}.png"
    with Image.open(png) as image:
        image.convert("RGB").quantize(256, dither=Image.Dither.NONE).save(target, optimize=True)
    print(target)


if __name__ == "__main__":
    main()
