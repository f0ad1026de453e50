"""The worked example: six news articles, and one step of gradient descent."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.reproduce.studies import CONFIGS, Finding, study

PROBABILITIES = ("0.942675824", "0.967704535", "0.645656306", "0.0265969936", "0.119202922")
WEIGHTS = ("0.229816342", "0.362591012", "-2.22915998", "3.29704167", "-0.212886495")


def fruit(figure: Figure) -> list[Finding]:
    before, after = study("fruit", "steps=0"), study("fruit")
    training, test = (pd.read_csv(CONFIGS / name) for name in ("fruit.csv", "fruit-test.csv"))
    articles = pd.concat([training, test], ignore_index=True)
    probability = before.predict(articles)["probability"]
    as_computer, as_fruit = (before.predict(test.assign(fruit=y)).iloc[0] for y in (0, 1))

    ax, places = figure.subplots(), np.arange(len(articles))
    ax.bar(places - 0.18, probability, 0.36, label="at the given weights")
    ax.bar(places + 0.18, after.predict(articles)["probability"], 0.36, label="after one step")
    ax.axhline(0.5, color="grey", linewidth=0.8, linestyle="--", label="threshold")
    topics = articles["fruit"].map({1: "fruit", 0: "computer"})
    ax.set_xticks(places, ["A", "B", "C", "D", "E", "T (test)"] + ("\n" + topics))
    ax.set(ylabel="P(fruit)", ylim=(0, 1))
    ax.legend()

    weights = zip(after.weights["feature"], after.weights["weight"], WEIGHTS, strict=True)
    summed = after.curves["objective"]
    findings = [
        *(
            Finding(f"P(fruit), {a}", probability[k], "", PROBABILITIES[k])
            for k, a in enumerate("ABCDE")
        ),
        Finding("P(fruit), T", as_computer["probability"], "0.17", "0.167981615"),
        Finding("prediction for T", as_computer["prediction"], "0", "0"),
        Finding("loss of T under label 0", as_computer["loss"], "0.19", "0.183900741"),
        Finding("loss of T under label 1", as_fruit["loss"], "1.77", "1.78390074"),
        *(
            Finding(f"new weight, {name}", w, "0.361" * (name == "apple"), c)
            for name, w, c in weights
        ),
        Finding("summed loss before", summed.iloc[0], "", "0.683234351"),
        Finding("summed loss after", summed.iloc[-1], "", "0.6275778"),
    ]
    return [finding._replace(digits=9) for finding in findings]
