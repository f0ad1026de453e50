"""A change to what a config computes renames the runs that it affects, and no others."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import gdlab
from gdlab.config.study import load_study
from gdlab.engine.devices import numerics
from gdlab.study.identity import revisions
from gdlab.study.planning import Planner
from tests.plain import close, sample, weights_of

X, Y = np.array([[0.0], [0], [1], [1]]), np.array([0, 1, 0, 1])
COUNTS = np.array([300, 100, 100, 300])
COSINE = {"use": "optax.cosine_decay_schedule", "init_value": 0.1, "decay_steps": "steps"}
KEYED, PRIVATE = {"learning_rate": 0.1, "key": 0}, {"l2_norm_clip": 1, "noise_multiplier": 0}
WRAPPED = {"inner": {"use": "optax.contrib.schedule_free_sgd"}, "max_consecutive_errors": 1}


def planned(method, model=None, weights=None, data=(X, Y)):
    with numerics():
        study = load_study({"methods": [method], "model": model})
        return Planner(study, data, weights).runs()[0]


@pytest.mark.parametrize(
    ("released", "method", "model", "weights"),
    [
        ("d9cd110de64d3af3", "gd", {"l2": "1/n"}, None),
        ("4faf109b9ce3439a", {"use": "saga", "batch_size": "n/2"}, {"l2": 0.1}, COUNTS),
        ("efb90034a0047cfa", {"use": "optax.adam", "learning_rate": COSINE}, None, None),
        ("f84e4a49becde811", "optax.contrib.schedule_free_sgd", None, None),
        ("5e4e193b430d0977", {"use": "gd", "learning_rate": 1}, {"loss": "optax.huber_loss"}, None),
    ],
)
def test_unaffected_runs_keep_their_released_ids(released, method, model, weights):
    assert planned(method, model, weights).id == released


@pytest.mark.parametrize(
    ("released", "method", "model", "weights"),
    [
        ("31868db15813e5cd", "gd", {"l2": "1/n"}, COUNTS),
        ("f0d54461fe267326", {"use": "optax.noisy_sgd", **KEYED}, None, None),
        ("f1e3c08f8c023417", {"use": "optax.contrib.dpsgd", **KEYED, **PRIVATE}, None, None),
        ("d47c7169f7a89204", {"use": "optax.apply_if_finite", **WRAPPED}, None, None),
    ],
)
def test_affected_runs_have_new_ids_and_a_source(released, method, model, weights):
    run = planned(method, model, weights)
    assert run.id != released
    assert run.labels["source"]


def test_revising_a_method_renames_its_runs_alone(monkeypatch):
    before = planned("gd"), planned("sgd")
    monkeypatch.setitem(revisions.METHOD_REVISIONS, "gd", 99)
    assert planned("gd").id != before[0].id
    assert planned("gd").labels["problem_id"] == before[0].labels["problem_id"]
    assert planned("sgd").id == before[1].id


@pytest.mark.slow
def test_under_model_n_is_the_total_weight():
    results = gdlab.run({"model": {"l2": "1/n"}, "gap": False}, (X, Y), row_weights=COUNTS)
    peer = LogisticRegression(C=1, tol=1e-12).fit(X.repeat(COUNTS, 0), Y.repeat(COUNTS))
    close(weights_of(results), [*peer.intercept_, *peer.coef_[0]], 1e-6)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("formula", ["1/n", "L/sqrt(n)", "Lmax"])
def test_weights_and_repeated_rows_give_the_same_penalties(formula, reduction):
    (rows, labels), counts = sample(), np.random.default_rng(0).integers(4, size=60)
    model = {"l2": formula, "l1": f"mu + {formula}", "reduction": reduction}
    weighted = planned("gd", model, counts, (rows, labels)).resolved
    repeated = planned("gd", model, None, (rows.repeat(counts, 0), labels.repeat(counts))).resolved
    close([weighted.l2, weighted.l1], [repeated.l2, repeated.l1])
