"""`gdlab check`: sorts out its arguments, runs the checks, and prints and saves their results."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from gdlab.config.study import load_study
from gdlab.errors import InputError
from gdlab.words import plain

BUNDLED = {"data": {"name": "breast_cancer", "standardize": True}, "methods": [{"use": "gd"}]}


def run_check(
    arguments: Sequence[str],
    gradients: Sequence[str],
    strict: bool,
    seconds: float,
    as_csv: bool,
    out: Path | None,
) -> bool:
    """Whether every check passed."""
    configs, overrides, gradients = _sorted(arguments, gradients)
    if len(configs) > 1:
        raise InputError(f"expected one config, not {', '.join(configs)}.")
    if strict and not gradients:
        raise InputError("--strict needs --gradient.")
    # People's plain gradients have no penalty, and gdlab's should be seen with one.
    study = load_study(
        configs[0] if configs else BUNDLED | {"model": {"l2": 0 if gradients else 0.01}}, overrides
    )

    from gdlab.check import output, saving

    if gradients:
        from gdlab.check.marking import mark

        asked, marks = mark(study, gradients, strict, seconds)
        if len(marks) == 1:
            sys.stderr.writelines(plain(x) + "\n" for x in marks[0].traceback.splitlines())
        ok = all(each.verdict.ok for each in marks)
        _print(output.marks_csv(marks) if as_csv else output.marks_text(asked, marks))
        saved = saving.save_marks(out, study.config, asked, marks) if out else []
    else:
        from gdlab.check.checking import check_study

        sections = check_study(study)
        ok = all(section.ok for section in sections)
        _print(output.sections_csv(sections) if as_csv else output.sections_text(sections))
        saved = saving.save_sections(out, study.config, sections) if out else []
    if saved:
        print(f"Saved {', '.join(map(str, saved))}", file=sys.stderr)
    return ok


def _sorted(arguments: Sequence[str], given: Sequence[str]) -> tuple[list[str], ...]:
    """Configs, overrides and gradients. All but the first after --gradient arrive as arguments."""
    configs, overrides, gradients = [], [], list(given)
    for argument in arguments:
        is_override = re.match(r"[\w.]+=", argument) and not Path(argument.split(":")[0]).is_file()
        if is_override:
            overrides.append(argument)
        elif re.search(r"\.py$|:[\w.]+$", argument) and not argument.endswith((".yaml", ".yml")):
            if not given:
                raise InputError(f"to check {argument}, write --gradient FILE.py:FUNC.")
            gradients.append(argument)
        else:
            configs.append(argument)
    return configs, overrides, gradients


def _print(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())  # it has σ in it, whatever the locale
    sys.stdout.flush()
