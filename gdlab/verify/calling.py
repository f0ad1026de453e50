"""Calls a hand-written gradient, NumPy or JAX. As a program, it does so in a process of its own.

    python calling.py WHERE FUNCTION FOLDER

reads FOLDER/inputs.npz, and for each set of labels k writes k.npz, or k.txt with a traceback. The
right answers never reach that process. It imports nothing of gdlab, and JAX only if the file does.
"""

import difflib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def call(function: Callable[..., Any], arguments: Callable[[Callable[..., Any]], Any]) -> Any:
    """Calls with `arguments(convert)`, where `convert` copies an array for the function to own."""
    with np.errstate(all="ignore"):
        try:
            return function(*arguments(np.array))
        except AttributeError as error:
            if error.name != "at":
                raise
        import jax.numpy as jnp

        return function(*arguments(jnp.array))


def as_numbers(result: Any) -> np.ndarray:
    numbers = np.asarray(result)
    if numbers.dtype.kind not in "fiu":
        raise TypeError(f"the gradient returned {type(result).__name__}, not an array of numbers")
    return numbers.astype(np.float64)


def _load(where: str, name: str) -> Callable[..., Any]:
    if where.endswith(".py"):
        sys.path.insert(0, str(Path(where).parent))
        spec = importlib.util.spec_from_file_location("_checked", where)
        assert spec is not None and spec.loader is not None
        found: Any = sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(found)
    else:
        sys.path.insert(0, os.getcwd())
        found = importlib.import_module(where)
    for part in name.split("."):
        if not hasattr(found, part):
            functions = [each for each in dir(found) if callable(getattr(found, each, None))]
            nearest = difflib.get_close_matches(part, functions, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise AttributeError(f"{Path(where).name} has no function {part!r}.{hint}")
        found = getattr(found, part)
    return found


def _order_hint(function: Any) -> str:
    """For a function whose parameters' names put the data first."""
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return ""
    if [name.lower() for name in names[:2]] != ["x", "y"]:
        return ""
    return f" Its arguments are ({', '.join(names)}), but it is called as f(w, X, y)."


def _serve(where: str, name: str, folder: Path) -> None:
    inputs = dict(np.load(folder / "inputs.npz"))
    function = None
    for k in range(len(inputs) - 2):
        try:
            function = function or _load(where, name)
            answers = [
                as_numbers(call(function, lambda copy, a=arrays: map(copy, a)))  # type: ignore[misc]
                for arrays in ((w, inputs["X"], inputs[f"y{k}"]) for w in inputs["points"])
            ]
            # Renamed into place, since the time limit may end this process at any moment.
            np.savez(folder / "partial.npz", *answers)
            (folder / "partial.npz").replace(folder / f"{k}.npz")
        except BaseException:
            text = traceback.format_exc().rstrip() + _order_hint(function)
            (folder / f"{k}.txt").write_text(text, "utf-8", "replace")
            if function is None:
                return


if __name__ == "__main__":
    arguments, sys.argv = sys.argv[1:], sys.argv[1:2]
    _serve(arguments[0], arguments[1], Path(arguments[2]))
    os._exit(0)  # a thread that the file left running must not use up the time limit
