"""The report: one page that opens offline, and its figures and tables as files."""

import base64
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gdlab import words
from gdlab.report import advice, curves, model, planes, style, summary, sweeps, tables
from gdlab.report.heat_map import heat_maps
from gdlab.report.style import Picture
from gdlab.results.selection import Ranking
from gdlab.results.store import Stored, write_atomically, writing

MAX_PROBLEMS = 3
TWO_WEIGHTS = "two weights (with two features, set model.intercept: false)"
NO_ANIMATION = (
    f"There is no animation: it needs {TWO_WEIGHTS}, or two features and record: {{weights: true}}."
)
NO_PATH = f"Only the boundary is animated: the path over the contours needs {TWO_WEIGHTS}."
# Only files named like ours are cleared away: users keep their own figures there too.
OUR_FILES = re.compile(
    r"(convergence_(passes|step|seconds|all)|step_size|heat_map|penalty_l[12]|weights|calibration"
    r"|confusion|contours|boundary)(_[2-9])?\.(png|pdf|gif)"
)


def write_report(stored: Stored, folder: str | os.PathLike[str], animate: bool = False) -> Path:
    """Writes `report.html` and `figures/` into the folder, and returns the page's path."""
    ranking = Ranking(stored)
    notes = advice.notes(ranking)
    best = tables.best_settings(ranking)
    files = {"best.csv": tables.as_csv(best).encode(), "best.tex": tables.as_latex(best).encode()}
    figures: list[dict[str, str]] = []
    seen: Counter[str] = Counter()

    def keep(picture: Picture, contents: dict[str, bytes], caption: str) -> None:
        shown = "gif" if "gif" in contents else "png"
        seen[picture.name + shown] += 1
        number = seen[picture.name + shown]
        name = picture.name + (f"_{number}" if number > 1 else "")
        files.update({f"{name}.{kind}": content for kind, content in contents.items()})
        source = f"data:image/{shown};base64,{base64.b64encode(contents[shown]).decode()}"
        figures.append({"name": name, "caption": caption, "source": source, "kind": shown})

    with style.house_style():
        for picture in _pictures(ranking, notes):
            keep(picture, style.render(picture.figure), picture.caption)
        for scene in planes.scenes(ranking):
            keep(scene.picture, style.render(scene.picture.figure), scene.picture.caption)
            if animate and (gif := planes.animation(scene)):
                keep(scene.picture, {"gif": gif}, "The same, step by step.")
    if animate and not any(figure["kind"] == "gif" for figure in figures):
        notes.append(NO_ANIMATION)
        print(f"Note: {NO_ANIMATION}", file=sys.stderr)
    elif animate and not any(name.startswith("contours") for name in files):
        notes.append(NO_PATH)
        print(f"Note: {NO_PATH}", file=sys.stderr)
    page = _template().render(
        name=words.plain(stored.manifest.get("name") or "study"),
        headline=summary.headline(ranking),
        facts=summary.facts(ranking),
        notes=notes,
        caption=tables.caption(ranking),
        table=tables.cells(best),
        texts=tables.TEXTS,
        figures=figures,
        **_provenance(ranking),
    )
    return _write(Path(folder).expanduser(), page, files)


def _pictures(ranking: Ranking, notes: list[str]) -> Iterator[Picture]:
    settings = ranking.settings
    problems = list(dict.fromkeys([*ranking.leaders()["problem"], *settings["problem"]]))
    if len(problems) > MAX_PROBLEMS:
        leaders = ranking.leaders()
        data = [ranking.names.data[index] for index in leaders.index]
        # Each data set has figures before any has a second lot.
        turn = leaders.groupby(np.array(data)).cumcount().sort_values(kind="stable")
        room = min(max(len(set(data)), MAX_PROBLEMS - 1), summary.MAX_DATA_SETS)
        shown = leaders["problem"][turn.index[:room]].tolist()
        if len(shown) < len(problems):
            notes.append(
                f"Curves are drawn for {len(shown)} of the {len(problems):,} problems. "
                "results.plot(best=False) draws them all."
            )
        problems = shown
    for problem in problems:
        own = settings[settings["problem"] == problem]
        yield from curves.pictures(ranking, own)
        yield from sweeps.step_size(ranking, own)
    yield from heat_maps(ranking)
    yield from sweeps.penalty(ranking)
    yield from model.pictures(ranking)


def _provenance(ranking: Ranking) -> dict[str, Any]:
    manifest = ranking.stored.manifest
    data, checks = manifest.get("data", {}), manifest.get("checks", {})
    ids = ranking.runs["data_id"].unique()
    configs = [manifest.get("config"), *manifest.get("earlier_configs", [])]
    return {
        "configs": [json.dumps(c, indent=2, ensure_ascii=False) for c in configs if c],
        "versions": manifest.get("versions", {}),
        "device": f"{manifest.get('device', '')} × {manifest.get('device_count', 1)}",
        "data_sets": [
            data.get(key, {}) | {"id": key, "check": checks.get(key)}
            for key in ids[: summary.MAX_DATA_SETS]
        ],
        "more_data_sets": len(ids) - summary.MAX_DATA_SETS,
        "data_hash": manifest.get("data_hash"),
    }


def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text)


def _write(folder: Path, page: str, files: dict[str, bytes]) -> Path:
    figures = folder / "figures"
    with writing(folder):
        figures.mkdir(parents=True, exist_ok=True)
        for stale in set(filter(OUR_FILES.fullmatch, os.listdir(figures))) - files.keys():
            (figures / stale).unlink(missing_ok=True)
    for name, content in files.items():
        with write_atomically(figures / name) as file:
            file.write(content)
    with write_atomically(folder / "report.html") as file:
        file.write(page.encode(errors="replace"))
    return folder / "report.html"
