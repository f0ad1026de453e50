"""optax's optimisers and schedules, against the loops that optax's own manual would write."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from optax import contrib
from scipy import sparse

import gdlab
from gdlab.config.study import load_study
from gdlab.engine.devices import numerics
from gdlab.engine.groups import traits_of
from gdlab.engine.sampling import Sampler
from gdlab.methods.base import Turn
from gdlab.methods.from_optax import from_optax
from gdlab.model.features.layout import lay_out
from gdlab.study.grouping import form_of, groups_of
from gdlab.study.planning import Planner
from tests.plain import close, curve_of, descend, gradient, sample, train, weights_of, with_ones

DATA = sample(n=13, d=2)
A, Y = with_ones(DATA[0]), DATA[1]
START, STEPS = [0.3, -0.2, 0.5], 6
SGD = {"use": "optax.sgd", "learning_rate": 0.1}
# The arguments that some optimiser requires.
ARGUMENTS = {
    "learning_rate": 0.1,
    "key": 3,
    "l2_norm_clip": 0.5,
    "noise_multiplier": 0.2,
    "sync_period": 2,
    "slow_step_size": 0.5,
} | dict.fromkeys(["optimizer", "adv_optimizer", "base_optimizer", "fast_optimizer"], SGD)
OPTIMISERS = [
    f"{module.__name__}.{name}"
    for module in (optax, contrib)
    for name, function in vars(module).items()
    if inspect.isfunction(getattr(function, "func", function))
    and "GradientTransformation" in str(inspect.signature(function).return_annotation)
    and (module is contrib or name == "lookahead" or hasattr(optax._src.alias, name))
    and not name.startswith(("scale_by", "hutchinson"))  # parts of optimisers
]


def row_loss(w, a, y):
    return optax.sigmoid_binary_cross_entropy(a @ w, y)


def loss(w):
    return row_loss(w, A, Y).mean()


def plain_loop(optimiser, name="", steps=STEPS):
    def step(carried, _):
        params, state = carried
        w = params.fast if "lookahead" in name else params
        value, grad = jax.value_and_grad(loss)(w)
        extras = {"value": value, "grad": grad, "value_fn": loss}
        if "dpsgd" in name or "private" in name:
            grad = jax.vmap(jax.grad(row_loss), (None, 0, 0))(w, A, Y)
        if name.endswith("sam"):
            extras = {"grad_fn": lambda at, _: jax.grad(loss)(at)}
        if "sophia" in name:
            extras = {"obj_fn": loss}
        updates, state = optimiser.update(grad, state, params, **extras)
        return (optax.apply_updates(params, updates), state), None

    optimiser, params = optax.with_extra_args_support(optimiser), jnp.array(START)
    params = optax.LookaheadParams.init_synced(params) if "lookahead" in name else params
    (params, state), _ = lax.scan(step, (params, optimiser.init(params)), length=steps)
    if "schedule_free" in name:
        return contrib.schedule_free_eval_params(state, params)
    return params.slow if "lookahead" in name else params


def through_the_adapter(entry):
    """Builds the method as a study does, but spares the engine's compiling."""
    resolved = Planner(load_study({"methods": [entry]}), DATA).runs()[0].resolved
    devices = tuple(jax.devices("cpu")[:1])
    group, form = groups_of([resolved], devices)[resolved], form_of(resolved, devices)

    @jax.jit
    def loop(numbers, problem):
        def step(carried, t):
            turn = Turn(carried[0], problem, problem, None, None, t, jnp.uint32(0))
            return method.step(carried[1], turn)[:2], None

        method, start = group.build(numbers), jnp.array(START)
        end, _ = lax.scan(step, (start, method.init(start, problem)), jnp.arange(STEPS))
        return method.output(*end, problem)

    problem = form.problem(lay_out(resolved.case.design, form.layout), len(Y))
    return loop(np.array(resolved.numbers, float), problem), traits_of(group).method


def test_the_list_of_optimisers_is_whole():
    assert len(OPTIMISERS) > 50
    assert {"optax.nadam", "optax.lookahead", "optax.contrib.sam"} <= set(OPTIMISERS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", OPTIMISERS)
@pytest.mark.slow_after_first
def test_every_optimiser_equals_a_plain_loop(name):
    function = getattr(contrib if "contrib" in name else optax, name.rpartition(".")[2])
    taken = inspect.signature(function).parameters
    arguments = {key: value for key, value in ARGUMENTS.items() if key in taken}
    arguments |= {"inner": SGD} if "inner" in taken else {}
    made = {key: optax.sgd(0.1) if value is SGD else value for key, value in arguments.items()}
    with numerics():
        found, method = through_the_adapter({"use": name} | arguments)
        expected = jax.jit(partial(plain_loop, function(**made), name))()
    assert np.isfinite(expected).all() and not np.allclose(expected, START, rtol=1e-12, atol=0)
    close(found, expected, 1e-6)  # some keep their numbers in float32
    assert method.random == ("key" in taken or "sophia" in name)


def test_the_adapter_adds_nothing_to_an_ordinary_step():
    adam, w = optax.adam(0.1), jnp.ones(3)
    method = from_optax(adam, w.shape, w.dtype)

    def adapted(w, g, state):
        problem = gdlab.model.problem.Problem()
        return method.step((state, None), Turn(w, problem, problem, None, None, 0, 0, (0.0, g)))[:2]

    def bare(w, g, state):
        updates, state = adam.update(g, state, w)
        return optax.apply_updates(w, updates), state

    first, second = (str(jax.make_jaxpr(f)(w, w, adam.init(w))) for f in (adapted, bare))
    assert first == second


def trained(method, steps=STEPS, **config):
    return train(DATA, method, model={"init": START}, steps=steps, **config)


@pytest.mark.parametrize(("batch_size", "stored"), [(None, np.asarray), (300, sparse.csr_array)])
@pytest.mark.slow
def test_dpsgd_clips_each_rows_gradient(batch_size, stored):
    (X, y), clip = sample(n=2800, d=47, density=0.1), 0.7
    method = {"use": "optax.contrib.dpsgd", "l2_norm_clip": clip, "noise_multiplier": 0, "key": 0}
    method |= {"learning_rate": 1, "batch_size": batch_size, "sampling": "cyclic"}
    results = train((stored(X), y), method, model={"l2": 0.01}, steps=11)
    w, rows = np.zeros(48), with_ones(X)
    for batch in Sampler(len(y), batch_size or len(y), "cyclic", 0).batches(0, 11):
        each = np.array([gradient(w, rows[[i]], y[[i]], 0.01) for i in batch[batch < len(y)]])
        lengths = np.linalg.norm(each, axis=1, keepdims=True)
        w = w - (each * np.minimum(1, clip / lengths)).sum(axis=0) / len(batch)
    close(weights_of(results), w)


def test_a_schedule_free_optimiser_reports_its_average_inside_a_chain():
    def chained():
        return optax.chain(optax.clip_by_global_norm(1e9), contrib.schedule_free_sgd(1))

    with numerics():
        alone = plain_loop(contrib.schedule_free_sgd(1), "schedule_free")
    close(weights_of(trained({"use": chained})), alone)


def noisy_by_hand():
    def step(keys, turn):
        noise = jax.random.normal(keys[0], turn.weights.shape)
        return gdlab.Step(turn.weights + noise, jax.random.split(keys[1]))

    return gdlab.Method(lambda *_: jax.random.split(jax.random.key(0)), step)


@pytest.mark.parametrize(
    "method",
    [
        {"use": "optax.noisy_sgd", "learning_rate": 0.1, "key": 0},
        {"use": "optax.contrib.sophia", "learning_rate": 0.1, "clip_threshold": 1e9},
        {"use": noisy_by_hand},
    ],
)
@pytest.mark.slow
def test_an_optimisers_key_follows_the_seed(method):
    results = trained(method, seeds=5)
    ends = [tuple(weights_of(results, run)) for run in range(5)]
    assert len(set(ends)) > 2  # Sophia draws one of only four directions here
    close(weights_of(trained(method, seeds=[4])), ends[4])


@pytest.mark.parametrize("opaque", [False, True])
def test_sam_reports_no_adversarial_point_and_counts_its_passes(opaque):
    method = {"use": "optax.contrib.sam", "optimizer": SGD, "adv_optimizer": SGD}
    results = trained(method | {"opaque_mode": opaque}, steps=1 if opaque else 3)
    ahead = START + 0.1 * gradient(np.array(START), A, Y)
    close(weights_of(results), START - 0.1 * gradient(ahead, A, Y))
    assert curve_of(results)["passes"].iloc[-1] == (2 if opaque else 3)


@pytest.mark.slow
def test_a_line_search_that_stores_its_gradient_trains_in_float32():
    def searching():
        search = optax.scale_by_backtracking_linesearch(9, store_grad=True)
        return optax.chain(optax.sgd(20.0), search)

    with numerics():
        expected = plain_loop(searching())
    close(weights_of(trained({"use": searching}, dtype="float32")), expected, 1e-4)


def test_an_update_that_has_lost_an_axis_is_refused():
    with pytest.raises(gdlab.InputError, match=r"its update has shape \(\)"):
        trained({"use": lambda: optax.stateless(lambda gradient, _: -gradient.mean(axis=0))})


COSINES = [
    {"init_value": 0.1, "peak_value": peak, "warmup_steps": 1, "decay_steps": 3} for peak in (1, 2)
]


@pytest.mark.parametrize(
    ("written", "rates"),
    [
        (
            "{use: optax.piecewise_constant_schedule, init_value: 1, "
            "boundaries_and_scales: {2: 0.5, 2*steps/3: 1/n}}",
            [1, 1, 0.5, 0.5, 0.5 / 13, 0.5 / 13],
        ),
        (
            "{use: optax.piecewise_interpolate_schedule, interpolate_type: linear, "
            "init_value: 1, boundaries_and_scales: {4: 0.2}}",
            [1, 0.8, 0.6, 0.4, 0.2, 0.2],
        ),
        (
            "{use: optax.join_schedules, boundaries: [2], schedules: ["
            "{use: optax.constant_schedule, value: 1}, "
            "{use: optax.linear_schedule, init_value: 2, end_value: 0, transition_steps: 4}]}",
            [1, 1, 2, 1.5, 1, 0.5],
        ),
        (f"{{use: optax.sgdr_schedule, cosine_kwargs: {COSINES}}}", [0.1, 1, 0.5, 0.1, 2, 1]),
    ],
)
@pytest.mark.slow_after_first
def test_mappings_and_lists_of_schedules_can_be_arguments(written, rates, tmp_path):
    config = tmp_path / "study.yaml"
    config.write_text(f"steps: 6\ngap: false\nmethods: [{{use: gd, learning_rate: {written}}}]")
    results = gdlab.run(config, DATA, out=tmp_path / "out", report=False)
    close(weights_of(results), descend(A, Y, rates.__getitem__, 6)[-1])


def test_a_list_of_mappings_is_a_sweep_and_equal_keys_are_refused():
    def planned(scales):
        rate = {"use": "optax.piecewise_constant_schedule", "init_value": 1}
        method = {"use": "gd", "learning_rate": rate | {"boundaries_and_scales": scales}}
        return Planner(load_study({"methods": [method]}), DATA).runs()

    assert len(planned([{2: 0.5}, {3: 0.5}, {3: 0.1}])) == 3
    with pytest.raises(gdlab.InputError, match="two of its keys are 50"):
        planned({50: 0.5, "steps/2": 0.1})
