"""The check before training looks at the loss and the storage that train."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

import gdlab
from gdlab.check.checking import check_study
from gdlab.config.study import load_study
from gdlab.errors import GradientMismatch
from gdlab.model import losses
from gdlab.model.features.sparse import Sparse
from gdlab.verify.losses import check_slopes
from tests.plain import sample

DENSE = sample()
X, Y = sample(400, 400, density=0.02)
SPARSE = sparse.csr_array(X), Y
GD = {"methods": [{"use": "gd", "learning_rate": 0.1}], "steps": 1, "gap": False}


@jax.custom_jvp
def steep(z):
    return jnp.logaddexp(0, z)


steep.defjvps(lambda tangent, _, z: 7 * jax.nn.sigmoid(z) * tangent)


@jax.custom_vjp
def clipped(z):
    return jnp.logaddexp(0, z)


clipped.defvjp(lambda z: (clipped(z), z), lambda z, g: (g * jnp.minimum(jax.nn.sigmoid(z), 0.99),))


def seven_times(scores, labels):
    return steep((1 - 2 * labels) * scores)


def wrong_in_a_tail(scores, labels):
    return clipped((1 - 2 * labels) * scores)


def right(scores, labels):
    return jnp.logaddexp(0, (1 - 2 * labels) * scores)


def steep_objective(w):
    return steep(w).sum()


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ({"loss": seven_times}, DENSE),
        ({"loss": ["cross_entropy", right, seven_times]}, SPARSE),
        ({"loss": wrong_in_a_tail}, DENSE),
        ({"objective": steep_objective, "init": [0, 1]}, None),
    ],
)
def test_a_wrong_rule_in_your_own_code_stops_the_run(model, data, tmp_path):
    with pytest.raises(GradientMismatch, match="but its values give"):
        gdlab.run(GD | {"model": model}, data, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_check_command_finds_the_same():
    [section] = check_study(load_study(GD | {"model": {"loss": seven_times}}), DENSE)
    [slopes] = [check for check in section.checks if check.name == "slope of a row"]
    assert not slopes.ok and "custom_jvp" in slopes.diagnosis


def test_a_broken_built_in_loss_stops_the_run(monkeypatch):
    monkeypatch.setitem(losses.LOSSES, "exponential", losses.Loss(seven_times))
    with pytest.raises(GradientMismatch):
        gdlab.run(GD | {"model": {"loss": "exponential"}}, DENSE)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_broken_sparse_product_stops_a_sparse_run(standardize, monkeypatch):
    product = Sparse.transposed_times
    monkeypatch.setattr(Sparse, "transposed_times", lambda *arguments: 1.001 * product(*arguments))
    # A loss of its own, so that no other test shares the broken program.
    monkeypatch.setitem(losses.LOSSES, "cross_entropy", losses.Loss(lambda z, y: right(z, y), 0.25))
    with pytest.raises(GradientMismatch, match="sparse rows"):
        gdlab.run(GD | {"data": {"standardize": standardize}}, SPARSE)


def textbook(z, y):
    p = 1 / (1 + jnp.exp(-z))
    return -y * jnp.log(p + 1e-12) - (1 - y) * jnp.log(1 - p + 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        *(loss.function for loss in losses.LOSSES.values()),
        textbook,
        optax.huber_loss,
        optax.sigmoid_focal_loss,
        lambda z, y: right(z.astype("float32"), y.astype("float32")),
        lambda z, y: textbook(z.astype("float32"), y.astype("float32")),
        lambda z, y: 1e6 + jnp.clip(1 - (2 * y - 1) * z, 0, 2),
        lambda z, y: jnp.abs(z - y) ** 0.5,
        lambda z, y: 1.0 * ((z > 0) != y),
    ],
)
def test_right_losses_raise_no_alarm(function):
    with jax.enable_x64():
        check = check_slopes(losses.Loss(function))
    assert check.ok, check.diagnosis


def test_a_loss_that_autodiff_gets_wrong_at_0_trains_as_the_right_one_does():
    found, expected = (
        gdlab.run(GD | {"model": {"loss": loss}}, DENSE).weights["weight"]
        for loss in (textbook, "cross_entropy")
    )
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_the_manifest_has_the_error_of_your_own_loss():
    config = GD | {"model": {"loss": right, "init": [0, 1e3, 0, 0, 0]}, "dtype": "float32"}
    [error] = gdlab.run(config, DENSE).manifest["checks"].values()
    assert 0 < error < 100 * np.finfo("float32").eps
