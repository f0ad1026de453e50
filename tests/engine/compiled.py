"""Reads what a step does from the text of the compiled program."""

import re
from math import prod

from gdlab.engine import tile_programs

INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%\S+) = (\(.*?\)|\S+) ([\w-]+)\(")
FREE = {"parameter", "get-tuple-element", "tuple", "bitcast", "constant"}
CALLED = r"(?:body|to_apply)=(%[\w.-]+)|branch_computations=\{(.*?)\}"
MARKS = {"while": "w", "conditional": "?", "call": ""}
# The loop over recorded steps holds the loop over steps.
STEP = "ww"


def watch_programs(monkeypatch):
    """A list that receives the text of the training loop at each of its calls."""
    programs, compiled = [], tile_programs.tile_programs

    def watched(*arguments):
        first_states, advance = compiled(*arguments)

        def keeping_text(*operands):
            programs.append(advance.compiled_for(*operands).as_text())
            return advance(*operands)

        keeping_text.compiles = advance.compiles
        return first_states, keeping_text

    monkeypatch.setattr(tile_programs, "tile_programs", watched)
    return programs


def computations(program):
    texts = [each.strip() for each in program.split("\n\n")]
    return {each.removeprefix("ENTRY ").split()[0]: each for each in texts if each}


def steps_are_one_kernel(program):
    """Whether XLA's runtime is left with no loop but, at most, that over the recorded steps."""
    bodies = computations(program)
    entry = next(body for body in bodies.values() if body.startswith("ENTRY"))
    return not any(" while(" in bodies[name] for name in re.findall(r"body=(%[\w.-]+)", entry))


def arrays_made(program):
    """(nesting, entries, name) of each array that a step writes whole.

    The nesting has a `w` for each loop around it within the step, and a `?` for each branch.
    """
    bodies = computations(program)

    def in_place(line, operation):
        if operation == "fusion":
            root = re.search(r"ROOT .*", bodies[re.search(r"calls=(%[\w.-]+)", line)[1]])[0]
            operation = INSTRUCTION.match(root)[3]
        return operation in ("dynamic-update-slice", "scatter")

    def walk(name, nesting):
        for line in bodies[name].splitlines()[1:]:
            if not (found := INSTRUCTION.match(line)) or found[3] in FREE:
                continue
            if found[3] == "while" and nesting == STEP[0]:
                made.clear()  # a method's renewal is a loop too, and comes before the steps
            if found[3] in MARKS:
                for inner in re.findall(r"%[\w.-]+", re.search(CALLED, line)[0]):
                    walk(inner, nesting + MARKS[found[3]])
            elif nesting.startswith(STEP) and not in_place(line, found[3]):
                sizes = re.search(r"\[([\d,]*)\]", found[2])[1].split(",")
                entries = prod(int(each) for each in sizes if each)
                made.append((nesting.removeprefix(STEP), entries, found[1] + found[2]))

    made = []
    walk(next(name for name, body in bodies.items() if body.startswith("ENTRY")), "")
    return made
