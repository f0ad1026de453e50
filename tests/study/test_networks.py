"""`model.network`, against a NumPy network with backpropagation by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import gdlab
from gdlab.check.checking import check_study
from gdlab.config.study import load_study
from gdlab.errors import GradientMismatch, InputError
from gdlab.methods import METHODS
from gdlab.model import network

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
XOR = (X[:, 0] * X[:, 1] > 0).astype(int)
LABELS = {"binary": XOR, "softmax": np.arange(40) % 3, "numbers": X[:, 0] * X[:, 1]}
ROW_WEIGHTS = RNG.uniform(0.5, 2, 40)
MLP = {"use": "mlp", "hidden": 4}
LINEAR = gdlab.Network(lambda key, d: jnp.zeros(d + 1), lambda w, X: w[0] + X @ w[1:])


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


def run(network=MLP, data=(X, XOR), model=None, **keys):
    config = {"methods": [{"use": "gd", "learning_rate": 0.5}], "steps": 5} | keys
    return gdlab.run(config | {"model": {"network": network, **(model or {})}}, data)


def weights_of(results):
    return results.weights["weight"].to_numpy()


def backpropagated(w, kind, shares):
    y, k = LABELS[kind], 3 if kind == "softmax" else 1
    b1, W1, b2, W2 = np.split(w, [4, 12, 12 + k])
    hidden = np.tanh(X @ W1.reshape(2, 4) + b1)
    z = hidden @ W2.reshape(4, k) + b2
    if kind == "softmax":
        slopes = special.softmax(z, axis=1) - np.eye(3)[y]
    else:
        slopes = (special.expit(z) if kind == "binary" else z) - y[:, None]
    slopes = slopes * shares[:, None]
    inner = slopes @ W2.reshape(4, k).T * (1 - hidden**2)
    return np.r_[inner.sum(0), (X.T @ inner).ravel(), slopes.sum(0), (hidden.T @ slopes).ravel()]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("kind", LABELS)
def test_a_study_and_train_equal_backpropagation_by_hand(kind):
    model = {"l2": 0.1, "loss": "least_squares" if kind == "numbers" else "cross_entropy"}
    config = {"methods": [{"use": "gd", "learning_rate": 0.5}], "steps": 5, "seeds": [3, 4]}
    config |= {"model": model | {"network": MLP}, "record": {"weights": True}}
    results = gdlab.run(config, (X, LABELS[kind]), row_weights=ROW_WEIGHTS)
    starts = results.iterates.query("step == 0")["weight"].to_numpy().reshape(2, -1)
    assert not np.allclose(*starts)
    for w, found in zip(starts, weights_of(results).reshape(2, -1), strict=True):
        for _ in range(5):
            w = w - 0.5 * (backpropagated(w, kind, ROW_WEIGHTS / ROW_WEIGHTS.sum()) + 0.1 * w)
        np.testing.assert_allclose(found, w, atol=1e-12)
    problem = gdlab.make_problem(X, LABELS[kind], network=MLP, row_weights=ROW_WEIGHTS, **model)
    trained = gdlab.train(problem, gdlab.methods.gd(0.5), steps=5, seed=4)
    np.testing.assert_allclose(trained.weights, w, atol=1e-12)
    place = results.weights["feature"].tolist().index("0.kernel[1, 2]")
    assert problem.parameters(w)[0]["kernel"][1, 2] == w[place]
    assert results.weights["odds_ratio"].isna().all()
    assert results.runs[["gap", "L"]].isna().all(axis=None)


@pytest.mark.slow
def test_rows_gradients_their_variance_and_the_hessian():
    problem, w = gdlab.make_problem(X, XOR, network=MLP), RNG.normal(size=17)
    rows = np.array([backpropagated(w, "binary", one) for one in np.eye(40)])
    np.testing.assert_allclose(problem.row_gradients(w)[:40], rows, atol=1e-12)
    variance = gdlab.engine.measures.gradient_variance(jnp.asarray(w), problem)
    assert variance == pytest.approx(rows.var(axis=0).sum())
    moved = [
        [backpropagated(w + h * unit, "binary", np.full(40, 1 / 40)) for unit in np.eye(17)]
        for h in (1e-5, -1e-5)
    ]
    np.testing.assert_allclose(problem.hessian(w), np.subtract(*moved) / 2e-5, atol=1e-8)


@pytest.mark.slow
def test_xor_is_learnt_where_a_linear_model_fails():
    results = run([None, MLP], methods=["lbfgs"], steps=100, model={"l2": 1e-5})
    linear, learnt = results.runs["accuracy"]
    assert linear < 0.75
    assert learnt == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sgd", "svrg", "loopless_svrg", "sarah", "page"])
def test_one_layer_is_the_linear_model(name):
    def trained(**keys):
        problem = gdlab.make_problem(X, XOR, l2=0.1, l1=0.01, **keys)
        return gdlab.train(problem, METHODS[name].build(0.3), epochs=3, batch_size=6)

    own, linear = trained(network=LINEAR), trained(penalize_intercept=True)
    np.testing.assert_allclose(own.weights, linear.weights, atol=1e-12)
    np.testing.assert_allclose(own.curves["passes"], linear.curves["passes"])


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "activation"), [("binary", "relu"), ("softmax", "gelu")])
def test_predictions_have_the_loss_that_was_measured(kind, activation):
    data, layers = (3 * X + 5, LABELS[kind]), {"hidden": [[4, 3]], "activation": activation}
    config = {"model": {"network": MLP | layers}, "data": {"standardize": True}, "steps": 20}
    results = gdlab.run(config | {"methods": [{"use": "gd", "learning_rate": 0.5}]}, data)
    raw = gdlab.make_problem(*data, network=MLP | layers | {"hidden": [4, 3]})
    assert raw.value(weights_of(results)) == pytest.approx(results.runs["loss"][0])
    scores = np.asarray(raw.network.scores(weights_of(results), data[0]))
    expected = special.softmax(scores, axis=1).max(1) if scores.ndim > 1 else special.expit(scores)
    np.testing.assert_allclose(results.predict(data[0])["probability"], expected)


@pytest.mark.slow
def test_sparse_rows_train_as_dense_ones_up_to_a_limit(monkeypatch):
    rows = sparse.random_array((400, 400), density=0.01, rng=0, format="csr")
    y = np.arange(400) % 2
    found, dense = (weights_of(run(data=(each, y))) for each in (rows, rows.toarray()))
    np.testing.assert_allclose(found, dense, atol=1e-12)
    monkeypatch.setattr(network, "MOST_CELLS_MADE_DENSE", 1000)
    with pytest.raises(InputError, match="1,000 cells"):
        run(data=(rows, y))


@pytest.mark.slow
def test_an_edit_gives_new_ids_and_new_results():
    settings = {"gain": 1.0, "start": 0.0}
    own = gdlab.Network(
        lambda key, d: {"w": jnp.full(d, settings["start"]), "bend": jnp.tanh},
        lambda p, X: settings["gain"] * p["bend"](X @ p["w"]),
    )
    found = [run(own), run(own)]
    for name in settings:
        settings[name] += 1
        found.append(run(own))
    assert len({each.runs["run_id"][0] for each in found}) == 3
    assert len({each.runs["objective"][0] for each in found}) == 3
    with pytest.raises(InputError, match="is code"):
        found[0].predict(X)


@pytest.mark.slow
def test_a_function_named_mlp_is_not_taken_for_the_built_in():
    def mlp(hidden, activation):
        return LINEAR

    with pytest.raises(InputError, match=r"model\.network"):
        run({"use": mlp, "hidden": 4, "activation": "tanh"}).predict(X)


WRONG = gdlab.Network(LINEAR.init, lambda w, X: jax.lax.stop_gradient(w[0]) + X @ w[1:])


@pytest.mark.slow
def test_the_checks_pass_a_right_gradient_and_catch_a_wrong_one():
    with pytest.raises(GradientMismatch, match=r"model\.network"):
        run(WRONG, (X, X[:, 0] > -1))
    config = {"model": {"network": [MLP, WRONG], "l2": 0.1}}
    study = load_study(config | {"methods": [{"use": "gd", "learning_rate": 0.5}]})
    assert [each.ok for each in check_study(study, (X, XOR))] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_kinks_and_rows_that_cancel_raise_no_false_alarm(dtype):
    model = {"network": {"use": "mlp", "hidden": [[3, 3]], "activation": "relu"}}
    config = {"model": model, "dtype": dtype, "methods": [{"use": "gd", "learning_rate": 0.5}]}
    (section,) = check_study(load_study(config), (X[:39], LABELS["softmax"][:39]))
    assert section.ok


def own(scores, init=LINEAR.init):
    return {"network": gdlab.Network(init, scores)}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"network": MLP | {"hidden": 0}}, "model.network.hidden"),
        ({"network": MLP | {"hidden": [[4, 1.5]]}}, "model.network.hidden"),
        ({"network": MLP | {"hidden": 10**9}}, "model.network"),
        ({"network": MLP | {"activation": "rleu"}}, "model.network.activation"),
        ({"network": MLP | {"depth": 2}}, "model.network.depth"),
        ({"network": "mlp"}, "model.network"),
        ({"network": "cnn"}, "model.network"),
        ({"network": 3}, "model.network"),
        ({"network": lambda: None}, "model.network"),
        (own(lambda w, X: X), "model.network"),
        (own(lambda w: w), "model.network"),
        (own(lambda w, X: (X - X.mean(0)) @ w[1:]), "model.network"),
        (own(LINEAR.scores, lambda key, d: jnp.arange(3)), "model.network"),
        ({"model": {"convex": True}}, "model.convex"),
        ({"model": {"init": "normal"}}, "model.init"),
        ({"model": {"intercept": False}}, "model.intercept"),
        ({"model": {"l2": "L/100"}}, "model.l2"),
        ({"methods": ["gd"]}, "learning_rate"),
        ({"methods": ["sklearn.lbfgs"]}, "use"),
        ({"methods": ["newton"]}, "use"),
        ({"methods": ["pla"]}, "use"),
        ({"methods": ["pocket"]}, "use"),
        ({"methods": ["least_squares"]}, "use"),
        ({"methods": ["coordinate_descent"]}, "use"),
        ({"methods": [{"use": "saga", "learning_rate": 1}]}, "use"),
        ({"methods": [{"use": "lbfgs", "precondition": True}]}, "use"),
        ({"methods": [{"use": "sgd", "learning_rate": 1, "sampling": "importance"}]}, "sampling"),
        ({"tolerance": {"gap": 1e-3}}, "tolerance.gap"),
    ],
)
def test_what_a_network_cannot_do_is_refused_by_its_key(keys, named):
    with pytest.raises(InputError) as caught:
        run(**keys)
    assert f"{named}:" in str(caught.value)


def linen_network():
    nn = pytest.importorskip("flax.linen")
    module = nn.Sequential([nn.Dense(8), nn.tanh, nn.Dense(1)])
    return gdlab.Network(lambda key, d: module.init(key, jnp.ones((1, d))), module.apply)


def nnx_network():
    nnx = pytest.importorskip("flax.nnx")

    def init(key, d):
        rngs = nnx.Rngs(key)
        return nnx.Sequential(nnx.Linear(d, 8, rngs=rngs), jnp.tanh, nnx.Linear(8, 1, rngs=rngs))

    return gdlab.Network(init, lambda module, X: module(X))


def equinox_network():
    eqx = pytest.importorskip("equinox")
    return gdlab.Network(
        lambda key, d: eqx.nn.MLP(d, 1, 8, 1, jnp.tanh, key=key),
        lambda module, X: jax.vmap(module)(X),
    )


@pytest.mark.slow
@pytest.mark.parametrize("make", [linen_network, nnx_network, equinox_network])
def test_modules_of_other_libraries_learn_xor(make):
    import optax

    made = make()
    results = run(made, methods=[{"use": "optax.adam", "learning_rate": 0.05}], steps=300)
    assert results.runs["accuracy"][0] > 0.95
    problem = gdlab.make_problem(X, XOR, network=made)
    weights = gdlab.train(problem, optax.adam(0.05), steps=300).weights
    np.testing.assert_allclose(weights, weights_of(results), atol=1e-4)
    assert np.mean((made.scores(problem.parameters(weights), X)[:, 0] > 0) == XOR) > 0.95
