"""Follows each page of the manual as a reader would, in an empty folder."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest

from gdlab import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
# Their examples need files that the reader brings, or a cluster. Other tests cover both.
NEED_MORE = {"config", "gpus-and-clusters"}
# The other pages' commands are synopses.
WITH_COMMANDS = {"tutorial"}


def command(line):
    words, _, target = line.partition(" > ")
    with (
        open(target or "printed.txt", "w") as file,
        contextlib.redirect_stdout(file),
        pytest.raises(SystemExit) as stop,
    ):
        cli.main(shlex.split(words, comments=True)[1:])
    assert stop.value.code == 0, line


def has_examples(page):
    return page.stem not in NEED_MORE and re.search("```(python|yaml)", page.read_text("utf-8"))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.stem)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for before, language, text in BLOCK.findall(page.read_text("utf-8")):
        named = re.match(r"# ([\w.]+\.(?:py|yaml))\n", text)
        if name := named[1] if named else language == "csv" and before:
            Path(name).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), {"__name__": "example"})
        elif language == "yaml":
            Path("example.yaml").write_text(text, "utf-8")
            command(f"gdlab run example.yaml --no-report --out {len(text)}")
        elif language == "sh" and page.stem in WITH_COMMANDS:
            for line in text.splitlines():
                command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{file}#{anchor}"
