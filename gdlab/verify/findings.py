"""The mistakes that a diagnosis can name, and the words for them."""

import math
from dataclasses import dataclass

# Fitted numbers this close to a telling one are taken for it. float32 fits no closer.
CLOSE = 2e-3


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    cost: float = 1  # how far-fetched it is; of two diagnoses that both fit, the cheaper is given


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...] = ()

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(finding.kind for finding in self.findings))

    @property
    def cost(self) -> float:
        return sum(finding.cost for finding in self.findings)

    def __str__(self) -> str:
        return " ".join(finding.text for finding in self.findings)


FLOAT32 = Finding(
    "float32",
    "It has float32 precision where float64 was asked for: look for a cast, or for a JAX array "
    "that was made while jax_enable_x64 was off.",
)
MISSING_INTERCEPT = Finding(
    "missing intercept", "The intercept is missing: the first weight gets no gradient."
)


def name_terms(a: float, b: float, c: float, n: int | None, l2: float | None) -> list[Finding]:
    """Puts a·(the data's gradient) + b·(the penalised weights) + c·(the intercept) into words.

    Where `l2` is None, the penalty is unknown and counted with the data.
    """
    findings = [Finding("sign", "The sign is flipped.")] if a < 0 else []
    b = 0 if abs(b) < 1e-3 * (l2 or abs(c)) else b
    c = 0 if abs(c) < 1e-3 * abs(b) else c
    whole = bool(l2) and _close(b, a * (l2 or 0))
    # Beside another mistake, a factor this near to 1 is the fit's own rounding.
    if a != 1 and not (_close(abs(a), 1) and (a < 0 or c or not (whole or _close(b, l2 or 0)))):
        findings.append(_factor(abs(a), n))
    # An unknown penalty that the factor has spared shows as b = (1 - a)·l2.
    spared = b * (1 - a) > 0 if l2 is None else l2 > 0 and _close(b, l2) and not whole
    if findings and spared:
        findings[-1] = _adding(findings[-1], "That holds for the data's term, not the penalty.")
    elif not whole and not _close(b, l2 or 0):
        findings.append(_penalty(b, l2) if l2 else _stray_term(b, known=l2 is not None))
    if c and (l2 is not None or not _close(c, b)):
        text = f"The intercept is penalised: the first weight's gradient has an extra {c:.6g}·w."
        if c < 0 and l2 is None:
            text = f"The first weight's gradient lacks {-c:.6g}·w, as an unpenalised intercept's."
        findings.append(Finding("penalised intercept", text))
    return findings


def _factor(factor: float, n: int | None) -> Finding:
    text = "It is off by a constant factor of"
    if abs(factor - 1) < 0.1:
        return Finding("factor", f"{text} {factor:.9g}.", cost=0.8)
    for count, sums in ((factor, True), (1 / factor, False)):
        swap = "a sum in place of a mean" if sums else "a mean in place of a sum"
        if n is not None and n > 2 and abs(count - n) < min(CLOSE * n, 0.5):
            again = "multiplied" if sums else "divided"
            value = f"n = {n}" if sums else f"1/n = 1/{n}"
            return Finding("factor", f"{text} {value}: {swap}, or {again} by n once too often.")
        if abs(count - 2) < 1e-4:
            return Finding("factor", f"{text} {'2' if sums else '1/2'}.", cost=0.9)
        if n is None and count > 2 and abs(count - round(count)) < 1e-6 * count < 0.5:
            rows = round(count)
            value, name = (f"{rows}", "n") if sums else (f"1/{rows}", "1/n")
            return Finding("factor", f"{text} {value}. With {rows} rows that is {name}: {swap}.")
    return Finding("factor", f"{text} {factor:.9g}.", cost=1.5)


def _penalty(found: float, l2: float) -> Finding:
    if found == 0:
        return Finding("missing penalty", f"The l2 penalty is missing: {l2:.6g}·w is not added.")
    if _close(found, 2 * l2):
        text = "The l2 penalty is doubled: l2/2 ‖w‖² has the gradient l2·w, not 2·l2·w."
        return Finding("doubled penalty", text)
    return Finding("penalty", f"The l2 penalty's term is {found:.6g}·w, not {l2:.6g}·w.", cost=1.2)


def _stray_term(found: float, known: bool) -> Finding:
    if known:
        text = f"It adds a penalty's term, {found:.6g}·w, but the config has no l2."
        return Finding("penalty", text)
    if found < 0:
        return Finding("missing penalty", f"An l2 penalty is missing: it lacks {-found:.6g}·w.")
    text = f"An l2 penalty is doubled, or is not in the function: there is an extra {found:.6g}·w."
    return Finding("doubled penalty", text)


def _adding(finding: Finding, sentence: str) -> Finding:
    return Finding(finding.kind, f"{finding.text} {sentence}", finding.cost + 0.1)


def _close(found: float, expected: float) -> bool:
    return math.isclose(found, expected, rel_tol=CLOSE)
