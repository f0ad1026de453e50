"""Arithmetic in configs, such as `1/L` or `0.1/sqrt(1 + t)`: parsed to a tree, never executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from gdlab.errors import InputError, unknown_name

MAX_CHARACTERS = 500
MAX_DEPTH = 60
# A formula can use what is settled before it: the data, then the penalty, batch and budget.
OF_DATA = ("n", "d", "L", "Lmax", "Lmean")
OF_MODEL = (*OF_DATA, "mu")
OF_BATCH = (*OF_MODEL, "b", "Lb")
OF_RUN = (*OF_BATCH, "steps")
NAMES = (*OF_RUN, "t")

# A float, a name, or (operation, *operands). In a Curve's shape an int indexes its numbers.
Tree = float | int | str | tuple[Any, ...]

# Operations go by their names in NumPy, and act on plain floats as given here.
_ON_FLOATS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "sqrt": math.sqrt,
    "log": math.log,
    "floor": math.floor,
    "minimum": min,
    "maximum": max,
}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
}
_FUNCTIONS = {"sqrt": "sqrt", "log": "log", "floor": "floor", "min": "minimum", "max": "maximum"}
_ALPHABET = re.compile(r"[\w\s.,()^*/+-]+", re.ASCII)
_WORDS = re.compile(r"(?<![\w.])[A-Za-z_]\w*")


@dataclass(frozen=True)
class Curve:
    """A function of the step. Curves of one shape can share a compiled program."""

    shape: Tree
    numbers: tuple[float, ...]


@dataclass(frozen=True)
class Formula:
    text: str = field(compare=False)
    tree: Tree = field(repr=False)
    names: frozenset[str] = field(compare=False, repr=False)
    key: str | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    def resolve(self, names: Mapping[str, float]) -> float | Curve:
        """Its value, or a Curve where it uses `t`. Only the names that it uses are looked up."""
        known = {name: float(names[name]) for name in sorted(self.names - {"t"})}
        try:
            folded = _fold(self.tree, known)
        except (ArithmeticError, ValueError) as error:
            given = "".join(f", with {name} = {value:g}" for name, value in known.items())
            cause = "divides by zero" if isinstance(error, ZeroDivisionError) else "is not finite"
            raise InputError(f"{self.text} {cause}{given}.", self.key) from None
        if isinstance(folded, float):
            return folded
        numbers: list[float] = []
        shape = _lift_numbers(folded, numbers)
        return Curve(shape, tuple(numbers))


def evaluate(shape: Tree, numbers: Sequence[Any], t: Any, xp: Any) -> Any:
    """A Curve's value at step `t`, computed with `xp`, which is numpy or jax.numpy."""
    if isinstance(shape, tuple):
        return getattr(xp, shape[0])(*[evaluate(part, numbers, t, xp) for part in shape[1:]])
    return numbers[shape] if isinstance(shape, int) else t


def is_constant(text: str) -> bool:
    """Whether text is arithmetic on numbers alone, such as `10^4`."""
    return is_arithmetic(text) and set(_WORDS.findall(text)) <= set(_FUNCTIONS)


def is_arithmetic(text: str) -> bool:
    """Whether text is meant as a formula, and not as a word such as `polak-ribiere`."""
    if not _ALPHABET.fullmatch(text):
        return False
    words = _WORDS.findall(text)
    if not words:
        return any(character.isdigit() for character in text)
    if re.search(r"[*/^+(]", text):
        return True
    if " " in text and "-" not in text:
        return False
    # A lone b or d is as likely to be the name of an option.
    named = any(word in NAMES and word not in ("b", "d") for word in words)
    return named or bool(re.search(r"^[\d.]*-|\s-|-\d", text))


def parse(text: str, names: Collection[str] = NAMES, key: str | None = None) -> Formula:
    """Reads a formula that may use the given names."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a formula may have at most {MAX_CHARACTERS} characters.", key)
    text = " ".join(text.split())
    if text.count("(") != text.count(")"):
        hint = "Inside [...] or {...}, put quotes around a formula that has a comma."
        raise InputError(f"the brackets of {text!r} do not pair up. {hint}", key)
    used: set[str] = set()
    malformed = InputError(
        f"cannot read {text!r} as a number or a formula. A formula is made of numbers, "
        f"+ - * / ^, brackets, {', '.join([*_FUNCTIONS, *names])}.",
        key,
    )

    def convert(node: ast.expr, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise InputError(f"a formula may be at most {MAX_DEPTH} operations deep.", key)
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return float(str(number))  # through text, so that a huge integer becomes inf
            case ast.Name(name) if name in names:
                used.add(name)
                return name
            case ast.Name(name) if name in NAMES or not names:
                allowed = f"only {', '.join(names)}" if names else "no names"
                raise InputError(f"expected a number, not {text!r}: it can use {allowed}.", key)
            case ast.Name(name):
                raise InputError(f"in {text!r}: {unknown_name('name', name, names)}", key)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], convert(left, depth + 1), convert(right, depth + 1)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], convert(operand, depth + 1)
            case ast.Call(ast.Name(name), arguments, []):
                if name not in _FUNCTIONS:
                    raise InputError(unknown_name("function", name, _FUNCTIONS), key)
                operands = [convert(each, depth + 1) for each in arguments]
                if name in ("min", "max") and len(operands) >= 2:
                    return reduce(lambda a, b: (_FUNCTIONS[name], a, b), operands)
                if name not in ("min", "max") and len(operands) == 1:
                    return name, operands[0]
                count = "two or more values" if name in ("min", "max") else "one value"
                raise InputError(f"in {text!r}: {name} takes {count}.", key)
        raise malformed

    if not _ALPHABET.fullmatch(text):
        raise malformed
    try:
        # As `**`, the caret binds as a power does: `10^-3` is 0.001 and `-2^2` is -4.
        root = ast.parse(text.replace("^", "**"), mode="eval").body
    except SyntaxError:
        raise malformed from None
    tree = convert(root, 0)
    return Formula(text, tree, frozenset(used), key)


def _fold(tree: Tree, known: Mapping[str, float]) -> Tree:
    """The tree with every part that does not depend on `t` replaced by its value."""
    if isinstance(tree, tuple):
        operands = [_fold(part, known) for part in tree[1:]]
        if tree[0] == "divide" and operands[1] == 0:
            raise ZeroDivisionError
        if not all(isinstance(each, float) for each in operands):
            return tree[0], *operands
        value = float(_ON_FLOATS[tree[0]](*operands))
    elif tree == "t":
        return tree
    else:
        value = known[tree] if isinstance(tree, str) else tree
    if not math.isfinite(value):
        raise OverflowError
    return value


def _lift_numbers(tree: Tree, numbers: list[float]) -> Tree:
    if isinstance(tree, tuple):
        return tree[0], *[_lift_numbers(part, numbers) for part in tree[1:]]
    if isinstance(tree, float):
        numbers.append(tree)
        return len(numbers) - 1
    return tree
