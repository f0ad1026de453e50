"""Learns ten step sizes for gradient descent, by differentiating through training.

    python -m experiments.learn_schedule

The schedule is learnt on the problem that it is then used on, so this shows how far ten steps can
get, and not how well a schedule carries over to other data.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import gdlab

STEPS = 10


def learn(rounds: int = 1000) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The best constant schedule and the learnt one, and the gap that each leaves."""
    X, y = load_breast_cancer(return_X_y=True)
    problem = gdlab.make_problem(scale(X), y, l2=0.01)
    least = gdlab.train(problem, gdlab.methods.newton()).curves["objective"][-1]

    def gap(rates: jax.Array) -> jax.Array:
        method = gdlab.methods.gd(lambda t: rates[t])
        return problem.objective(gdlab.train(problem, method, steps=STEPS).weights) - least

    constants = jnp.geomspace(0.1, 30, 500)[:, None] * jnp.ones(STEPS)
    constant = constants[jnp.argmin(jax.vmap(gap)(constants))]

    # Logarithms keep the step sizes positive, and give a small gap as much say as a large one.
    slope = jax.grad(lambda logs: jnp.log(gap(jnp.exp(logs))))
    adam = optax.adam(optax.cosine_decay_schedule(0.03, rounds))

    def improve(_: int, carried: tuple) -> tuple:
        logs, state = carried
        updates, state = adam.update(slope(logs), state)
        return logs + updates, state

    logs, _ = jax.lax.fori_loop(0, rounds, improve, (jnp.log(constant), adam.init(constant)))
    schedules = {"best constant": np.asarray(constant), "learnt": np.exp(logs)}
    return schedules, {name: float(gap(jnp.asarray(each))) for name, each in schedules.items()}


def main() -> None:
    with jax.enable_x64(True):
        schedules, gaps = learn()
    for name, rates in schedules.items():
        print(f"{name:>13}: gap {gaps[name]:.1e} with", " ".join(f"{each:.2f}" for each in rates))


if __name__ == "__main__":
    main()
