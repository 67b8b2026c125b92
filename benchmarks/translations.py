"""Random JAX programs, translated and compared with JAX itself.

python benchmarks/translations.py --programs 1000

A program maps a vector of three to another. It nests vmap, grad, loops, branches, pytrees and integers.
"""

import argparse
import collections
import functools
import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import reach
from reach.expression import floats

NAMES = ["x", "y", "z"]
ROWS = np.array([[0.0, 1.5, -1.0], [0.5, 0.0, 2.0], [-0.25, 1.0, 0.0]])
KNOTS, HEIGHTS = np.array([-1.0, 0, 0.5, 2]), np.array([1.0, -1, 0.25, 3])
Pair = collections.namedtuple("Pair", "second first")


@jax.custom_jvp
def logaddexp(a, b):
    """Neither its name nor its derivative tells what it computes."""
    return a - 2 * b


logaddexp.defjvp(lambda primals, tangents: (logaddexp(*primals), 3 * tangents[0] + tangents[1]))


@jax.custom_vjp
def softplus(a):
    return jnp.sin(a)


softplus.defvjp(lambda a: (softplus(a), a), lambda a, cotangent: (a * cotangent,))


def mass(v):
    return jnp.outer(jnp.sin(v), jnp.cos(v[::-1])) + 4 * jnp.eye(3)[::-1]


def gram(v):
    return jnp.outer(jnp.tanh(v), jnp.tanh(v)) + jnp.eye(3)


def through_a_pytree(f, g, v):
    tree = {"v": Pair(f(v), [v[0]]), "a": collections.OrderedDict(z=g(v), b=None, c=v)}
    tree = jax.jit(lambda tree: jax.tree.map(lambda a: a / 2, tree))(tree)
    return tree["v"].second - 2 * tree["a"]["z"] + tree["v"].first[0] * tree["a"]["c"]


def scanned(f, v, reverse):
    def step(carry, row):
        after = {"sum": jnp.tanh(f(carry["sum"])) + row[0] * v, "count": carry["count"] + row[1]}
        return after, (carry["count"], after["sum"][1], row[0])

    last, rows = lax.scan(step, {"sum": v, "count": 1}, (v, jnp.arange(3)), reverse=reverse)
    return last["sum"] + rows[0] * rows[1] - rows[2]


LEAVES = {
    "sin": jnp.sin,
    "tanh": jnp.tanh,
    "softplus": jax.nn.softplus,
    "sigmoid": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "hard_tanh": jax.nn.hard_tanh,
    "gelu": jax.nn.gelu,
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
    "logsumexp": lambda v: v - jax.nn.logsumexp(v),
    "impostors": lambda v: jax.jit(logaddexp)(v, v[::-1]) + jax.jit(softplus)(v),
    "logaddexp": lambda v: (
        jax.vmap(jnp.logaddexp)(ROWS, v)[1] - jax.vmap(jnp.logaddexp, (None, 0))(v, v)[:, 2]
    ),
    "matrix": lambda v: ROWS @ v,
    "einsum": lambda v: jnp.einsum("ij,j,ik->k", ROWS, jnp.cos(v), ROWS),
    "moves": lambda v: jnp.pad(v, 1)[np.array([4, 3, 1])] + jnp.roll(v, 1),
    "running": lambda v: jnp.cumsum(v) - lax.cummax(v, reverse=True) + jnp.cumprod(jnp.cos(v)),
    "updates": lambda v: v.at[np.array([0, 0, 7])].add(v).at[1].set(v[2]).at[2].max(0.5),
    "filled": lambda v: v.at[np.array([2, 5, 0])].get(mode="fill", fill_value=2),
    "polynomial": lambda v: jnp.polyval(v, jnp.sin(v)),
    "angles": lambda v: (
        jnp.arcsin(jnp.sin(v) / 2) + jnp.arccos(jnp.cos(v) / 3) * jnp.arctan2(v, 2 + jnp.sin(v))
    ),
    "clip": lambda v: jnp.clip(v, -0.5, 1) + abs(v),
    "sign": lambda v: jnp.sign(v) * v[0] + jnp.heaviside(v, 0.25),
    "ties": lambda v: jnp.where(v == 0.5, 2, v) + (v != v[0]) - (v >= 1) * v + jnp.where(v == v[1], v[1], v),
    "rounding": lambda v: jnp.round(v) + jnp.floor(v) - lax.round(v) * jnp.trunc(v) + v % 1.5,
    "interp": lambda v: jnp.interp(v, KNOTS, HEIGHTS),
    "interp_heights": lambda v: jnp.interp(v[::-1], KNOTS[1:], v, left=0.5, right="extrapolate"),
    "piecewise": lambda v: jnp.piecewise(v, [v < 0, v >= 1, v > 1.5], [jnp.sin, 2.0, jnp.negative, jnp.tanh]),
    "select": lambda v: jnp.select([v > 1, (v < 0) ^ (v[0] > 0)], [v, -2 * v], 0.5),
    "argmax": lambda v: v[jnp.argmax(v)] * jnp.asarray(ROWS)[jnp.argmin(v)],
    "written": lambda v: v.at[jnp.argmin(v)].set(1.0).at[jnp.argmax(v)].add(v[1]),
    "sort": lambda v: jnp.sort(v) + jnp.argsort(v),
    "counts": lambda v: v * (v > 0).sum() + jnp.any(v > 1) - jnp.all(v < 1) + v.astype(bool),
    "wraps": lambda v: v + ((v > 0).astype(jnp.uint8) - 2) / 256 + ((v < 1).astype(jnp.int8) * 100 * 2) / 64,
    "unsigned": lambda v: v * (jnp.where(v > 0, np.uint64(2**64 - 1), np.uint64(2**63)) / 2.0**63),
    "solve": lambda v: jnp.linalg.solve(mass(v), v),
    "inv": lambda v: jnp.linalg.inv(mass(v))[1] * jnp.linalg.det(lax.stop_gradient(mass(v))) / 16,
    "cholesky": lambda v: jax.scipy.linalg.solve(gram(v), v, assume_a="pos"),
    "triangular": lambda v: lax.linalg.triangular_solve(gram(v) + ROWS / 4, jnp.outer(v, ROWS[0]))[1],
}
# These are undefined for some arguments, or test for that.
PARTIAL_LEAVES = {
    "sqrt": jnp.sqrt,
    "log": lambda v: jnp.log(v + 1),
    "quotient": lambda v: v / v[::-1],
    "power": lambda v: v ** jnp.cos(v),
    "guarded": lambda v: jnp.where(v > 0, v * jnp.log(v), 0),
    "isnan": lambda v: jnp.where(jnp.isnan(v), 1.0, jnp.sin(v)),
    "isfinite": lambda v: jnp.isfinite(jnp.log(v + 2)) + v,
    "nan_to_num": lambda v: jnp.nan_to_num(jnp.sqrt(v + 1), nan=3.0),
    "unordered": lambda v: 1.0 * ((jnp.sqrt(v) >= 1) | (jnp.sqrt(v) < 1)),
}
FORMS = {
    "after": lambda f, g, v: f(g(v)),
    "sum": lambda f, g, v: f(v) - g(v[::-1]) / 2,
    "product": lambda f, g, v: f(v) * jnp.cos(g(v)),
    "jit": lambda f, g, v: jax.jit(f)(jax.checkpoint(g)(v)),
    "vmap": lambda f, g, v: jax.vmap(f, 1, 1)(ROWS + g(v))[1],
    "map": lambda f, g, v: lax.map(f, jnp.stack([v, g(v)])).sum(0),
    "grad": lambda f, g, v: jax.grad(lambda u: f(u) @ ROWS[1])(g(v)),
    "jvp": lambda f, g, v: jax.jvp(f, (v,), (g(v),))[1],
    "fori_loop": lambda f, g, v: lax.fori_loop(0, 2, lambda i, u: f(u) / 2 + v[i], g(v)),
    "while_loop": lambda f, g, v: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (2 * c[0], f(c[1])), (1, g(v))
    )[1],
    "scan": lambda f, g, v: scanned(f, g(v), False),
    "reverse_scan": lambda f, g, v: scanned(f, g(v), True),
    "pytree": through_a_pytree,
    "where": lambda f, g, v: jnp.where(v[::-1] > 0.5, f(v), g(v)),
    "cond": lambda f, g, v: lax.cond(v[0] <= v[1], f, g, v),
    "switch": lambda f, g, v: lax.switch((v > 0).sum() - 1, [f, g, jnp.cos], v),
}


def program(rng, depth, leaves):
    """A function and its description."""
    if not depth or rng.random() < 0.15:
        key = rng.choice(list(leaves))
        return leaves[key], key
    key = rng.choice(list(FORMS))
    (f, first), (g, second) = program(rng, depth - 1, leaves), program(rng, rng.randrange(depth), leaves)
    return functools.partial(FORMS[key], f, g), f"{key}({first}, {second})"


def judged(function, total=True, ties=False, seed=0):
    """'agrees', or what is amiss. `ties` adds points at which comparisons are equalities."""
    try:
        roots = reach.trace(function, NAMES)
    except reach.InputError as error:
        return "refused" if "NaN or infinite" in str(error) else f"FAULT: {error}"
    rng = np.random.default_rng(seed)
    points = np.concatenate([rng.normal(size=(24, 3)), rng.integers(-3, 6, size=(40 * ties, 3)) / 2])
    with jax.enable_x64(True):
        compiled = jax.jit(function)
        for point in points:
            expected = np.asarray(compiled(point))
            found = np.array(floats.values(roots, dict(zip(NAMES, point, strict=True))), float)
            # A translation may be undefined in more places than JAX's floats, but never in fewer.
            agree = np.isclose(found, expected, rtol=1e-7, atol=1e-9) | (~np.isfinite(found) & (not total))
            if not agree.all():
                return f"FAULT: {found} for {expected} at {point}"
    return "agrees"


def trial(seed, depth=2):
    """The description and the verdict of one seed's program."""
    rng = random.Random(seed)
    total = rng.random() < 0.7
    leaves = LEAVES if total else dict(rng.sample(list(LEAVES.items()), 9)) | PARTIAL_LEAVES
    function, text = program(rng, depth, leaves)
    try:
        with jax.enable_x64(True):
            jax.jit(function).lower(np.ones(3))
    except (TypeError, ValueError, NotImplementedError):  # such as the gradient of a while loop
        return text, "not valid in JAX"
    return text, judged(function, total, seed=seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--depth", type=int, default=2)
    options = parser.parse_args()
    counts = collections.Counter()
    for seed in range(options.seed, options.seed + options.programs):
        text, verdict = trial(seed, options.depth)
        counts[verdict.partition(":")[0]] += 1
        if verdict.startswith("FAULT"):
            print(seed, text, verdict, flush=True)
        if seed % 100 == 99:
            print(dict(counts), flush=True)
            jax.clear_caches()
    print(dict(counts))
    sys.exit(bool(counts["FAULT"]))
