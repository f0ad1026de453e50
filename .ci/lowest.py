"""Prints what gdlab and its tests require, each pinned to its lower bound in pyproject.toml."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["test"]]:
    bound = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
    if bound is None:
        sys.exit(f"pyproject.toml: {requirement!r} needs a lower bound, as in name>=1.2.")
    print(f"{bound[1]}=={bound[2]}")
