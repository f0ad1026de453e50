"""`gdlab check` on a config: right code passes everywhere, and code broken on purpose does not."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from gdlab.check.checking import check_study
from gdlab.config.study import load_study
from gdlab.engine import descent, tile_programs
from gdlab.engine.sampling import Sampler
from gdlab.methods import lazy
from gdlab.model import losses

GD, SGD = {"use": "gd", "learning_rate": [0.01, 0.1]}, {"use": "sgd", "batch_size": 7}


def dense(classes=2, n=60):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 3)) * [1e-3, 1, 1e3] + 5, rng.integers(classes, size=n)


def wide(classes=2):
    rng = np.random.default_rng(0)
    return sparse.random_array((300, 500), density=0.02, rng=rng).tocsr(), rng.integers(
        classes, size=300
    )


def checks(arrays=None, **config):
    (section,) = check_study(load_study({"methods": [GD]} | config), arrays)
    return {check.name: check for check in section.checks}, section


def failed(arrays=None, **config):
    return {name: check for name, check in checks(arrays, **config)[0].items() if not check.ok}


@pytest.mark.slow
def test_every_route_and_kind_of_point_is_covered():
    found, section = checks(dense(n=2500), model={"l2": [0, 0.1]}, data={"standardize": True})
    assert section.ok, found
    for part in (
        "±1",
        "reverse",
        "forward",
        "Taylor",
        "single rows",
        "Hessian of",
        "full batch, 4 runs",
        "epoch",
    ):
        assert any(part in name for name in found), part
    assert {"w = 0", "a random point", "scores up to ±800", "step 16 of training"} <= set(
        section.points
    )
    assert max(check.tolerance or 0 for check in found.values()) < 1e-9
    assert all(abs(test.slope - 2) < 0.1 for _, test in found["gradient, Taylor remainder"].curves)


@pytest.mark.slow
def test_softmax_on_centred_sparse_rows_in_float32():
    config = {"data": {"standardize": True}, "dtype": "float32", "model": {"reduction": "sum"}}
    _, section = checks(wide(3), methods=[SGD], **config)
    assert section.ok and "sparse" in section.title and "3 classes" in section.title


@pytest.mark.slow
def test_row_weights_folds_and_a_tolerance(tmp_path):
    X, y = dense()
    rows = np.c_[X, np.arange(60) % 4, y]
    np.savetxt(tmp_path / "t.csv", rows, delimiter=",", header="a,b,c,w,y", comments="")
    data = {"path": str(tmp_path / "t.csv"), "label": "y", "weight": "w", "folds": 3}
    _, section = checks(data=data, model={"l1": 0.01, "intercept": False}, tolerance=1e3)
    assert section.ok and "with weights" in section.title


def hinge(scores, labels):
    return jnp.maximum(0, 1 - (2 * labels - 1) * scores)


def exponential(scores, labels):
    return jnp.exp((1 - 2 * labels) * scores)


@pytest.mark.parametrize("loss", [hinge, exponential])
@pytest.mark.slow
def test_a_users_right_loss_passes(loss):
    assert not failed(dense(), model={"loss": loss}, data={"standardize": True})


@jax.custom_vjp
def slightly_wrong(scores, labels):
    return (scores - labels) ** 2


slightly_wrong.defvjp(
    lambda z, y: ((z - y) ** 2, z - y), lambda left, up: (2.000002 * left * up, None)
)


def test_a_users_wrong_rule_fails_the_taylor_test():
    assert set(failed(dense(), model={"loss": slightly_wrong})) == {"gradient, Taylor remainder"}


def test_a_users_loss_that_overflows_is_told_so():
    found = failed(dense(), model={"loss": lambda z, y: jnp.log1p(jnp.exp(z)) - y * z})
    assert "overflow at large scores" in found["loss and slope"].diagnosis


def valley(w):
    return (w[0] * jnp.exp(w[1]) - 2 * w[1] * jnp.exp(-w[0])) ** 2


@pytest.mark.slow
def test_an_objective_passes_and_one_with_a_stopped_gradient_fails():
    assert not failed(model={"objective": valley, "init": [1, 1], "l2": 0.1})
    model = {"objective": lambda w: jnp.sum(w * jax.lax.stop_gradient(w)), "init": [1, 2]}
    assert "factor of 1/2" in failed(model=model)["gradient, Taylor remainder"].diagnosis


@pytest.fixture
def breaking(monkeypatch):
    """Compiled programs would keep the code as it was before, and as it was when broken."""

    def forget():
        tile_programs.tile_programs.cache_clear()
        jax.clear_caches()

    forget()
    yield monkeypatch
    forget()


def test_a_loss_that_is_wrong_at_0_fails(breaking):
    def textbook(z, y):
        return jnp.maximum(z, 0) - z * y + jnp.log1p(jnp.exp(-jnp.abs(z)))

    broken = replace(losses.LOSSES["cross_entropy"], function=textbook)
    breaking.setitem(losses.LOSSES, "cross_entropy", broken)
    found = failed(dense())
    assert {"its slope", "gradient, Taylor remainder"} <= set(found)
    assert "only at a kink or at 0" in found["gradient, reverse mode"].diagnosis


def test_an_engine_that_is_off_by_a_millionth_fails_its_own_lines_alone(breaking):
    def scaled(method, turn, progress, take_step=descent.take_step):
        known = turn.value, turn.gradient * (1 + 1e-6)
        return take_step(method, replace(turn, known=known), progress)

    breaking.setattr(descent, "take_step", scaled)
    found = failed(dense())
    assert [name.split(",")[0] for name in found] == [
        "engine: full batch",
        "engine: epoch of batches of 21",
    ]
    assert all("factor of 1.000001" in check.diagnosis for check in found.values())


def test_an_epoch_that_repeats_a_row_fails(monkeypatch):
    batches = Sampler.batches
    monkeypatch.setattr(Sampler, "batches", lambda *given: np.maximum(batches(*given), 1))
    assert [name[:13] for name in failed(dense())] == ["engine: epoch"]


@pytest.mark.slow
def test_the_lazy_sparse_update_passes_until_it_is_broken(breaking):
    config = {"methods": [SGD], "model": {"l2": [0.1, 1e-3]}}
    found, section = checks(wide(), **config)
    assert section.ok and any("lazy update" in name for name in found)
    tile_programs.tile_programs.cache_clear()
    breaking.setattr(
        lazy, "update_if_any", lambda due, fold, state, mean: (2 * state[0], *state[1:])
    )
    assert [name[:19] for name in failed(wide(), **config)] == ["engine: lazy update"]
