"""exp and log1p where the loss needs them, as series that XLA can vectorise on a CPU.

Its own log1p never is, and its own exp is not when a batch of runs is on the last axis.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdlab.model.hints import FOR_CPU

# The first part has so few digits that its product with any exponent is exact.
LN2_HIGH = 0.693359375
LN2_LOW = -2.121944400546905827679e-4


@jax.custom_jvp
def exp_to_zero(x: Array) -> Array:
    """exp(x) for x up to 0, as 2^k times the series of exp(x - k ln 2)."""
    # A step on one row waits for its result, which XLA's own gives sooner.
    if x.size == 1 or not FOR_CPU.value or x.dtype not in (jnp.float32, jnp.float64):
        return jnp.exp(x)
    return _exp(x)


exp_to_zero.defjvps(lambda tangent, value, _: tangent * value)


@jax.jit
def _exp(x: Array) -> Array:
    form = jnp.finfo(x.dtype)
    k = jnp.floor(x * (1 / math.log(2)) + 0.5)
    r = x - k * LN2_HIGH - k * LN2_LOW
    square, terms = r * r, [1 / math.factorial(i) for i in range(2, 14 if form.bits == 64 else 8)]
    rest = _polynomial(square, terms[::2]) + r * _polynomial(square, terms[1::2])
    # This sum has k's exponent in its last bits, from where the shift puts it in place.
    bits = lax.bitcast_convert_type(k + (2.0**form.nmant + form.maxexp - 1), f"int{form.bits}")
    power = lax.bitcast_convert_type(bits << form.nmant, x.dtype)
    return jnp.where(x < math.log(form.tiny), 0, (1 + (r + square * rest)) * power)


@jax.custom_jvp
@jax.jit
def log1p_to_one(x: Array) -> Array:
    """log(1 + x) for x from 0 to 1, as the series of 2 atanh(x / (2 + x))."""
    ratio = x / (2 + x)
    terms = [2 / (2 * k + 1) for k in range(17 if x.dtype == jnp.float64 else 8)]
    return ratio * _polynomial(ratio * ratio, terms)


log1p_to_one.defjvps(lambda tangent, _, x: tangent / (1 + x))


def _polynomial(x: Array, coefficients: list[float]) -> Array:
    total = lax.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = lax.add(lax.mul(total, x), x.dtype.type(coefficient))
    return total
