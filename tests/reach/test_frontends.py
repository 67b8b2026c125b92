import collections
import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

import synth
from reach.errors import InputError
from reach.expression import expression, floats, names, number, walk
from reach.expression.symbolic import from_sympy, latex, to_sympy
from reach.expression.text import parse
from reach.expression.traced import elementwise
from reach.frontends import flatten, from_jax, named, trace

RNG = np.random.default_rng(0)
MATRIX, CUBE = RNG.normal(size=(3, 3)), RNG.normal(size=(2, 3, 4))
XYZ = ["x", "y", "z"]

FUNCTIONS = {
    "dense": lambda v: jnp.tanh(MATRIX @ v + 0.1) @ MATRIX,
    "einsum": lambda v: jnp.einsum("bij,i,bkj->bk", CUBE, v, CUBE * v[0]),
    "convolution": lambda v: (
        jnp.convolve(v, jnp.array([1.0, -2.0, 1.0]), "same") + jnp.correlate(v, v, "same")
    ),
    "strided convolution": lambda v: jax.lax.conv_general_dilated(
        jnp.outer(v[:2], jnp.tile(v, 2))[None], CUBE[:, :1], (2,), [(2, 1)], (2,), feature_group_count=2
    ).ravel(),
    "moves": lambda v: jnp.concatenate([v[::-1], jnp.pad(v, 1), jnp.tile(v, 2)]).reshape(2, 7).T[1:],
    "indexing": lambda v: v[np.array([2, 0])] * v[-1] + jnp.roll(v, 1)[:2] + jnp.diff(v),
    "updates": lambda v: jnp.zeros(4).at[1].set(v[0]).at[np.array([1, 1, 3])].add(v),
    "unpacking": lambda v: jnp.stack([a * 2 for a in v]) + jnp.array([v[1], 1.5, v[0] ** 3]),
    "reductions": lambda v: (v.sum() + v.prod() + v.max() - v.min() + v.mean()) * jnp.cumsum(v),
    "activations": lambda v: jax.nn.relu(v) + jax.nn.sigmoid(v) + jax.nn.softplus(v) + jax.nn.gelu(v),
    "kinks": lambda v: jax.nn.leaky_relu(v) + jax.nn.elu(v) + jnp.clip(v, -0.5, 0.5) + jax.nn.hard_tanh(v),
    "softmax": lambda v: jax.nn.softmax(v) + jnp.linalg.norm(v) + jnp.eye(3) @ v,
    "switches": lambda v: jnp.where((v > 0) & (v[0] <= 1), v + 1, jnp.sign(v)) + (v[1] < 0),
    "loops": lambda v: jax.lax.fori_loop(0, 3, lambda i, a: jnp.sin(a) + v[i], v),
    "cond": lambda v: jax.lax.cond(v[0] > 0, jnp.cos, jnp.exp, v),
    "gradient": jax.grad(lambda v: jnp.sum(jnp.tanh(MATRIX @ v) ** 2) * v[0]),
    "nested": jax.jit(jax.checkpoint(jax.vmap(lambda a: jnp.abs(a) ** 1.5 + jnp.cosh(a)))),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_traced_expressions_agree_with_jax(function):
    roots = trace(function, XYZ)
    for point in [0.7, -1.3, 0.2], [-0.4, 1.1, 2.0]:
        with jax.enable_x64(True):
            expected = np.asarray(jax.jit(function)(np.array(point)))
        found = floats.values(roots.flat, dict(zip(XYZ, point, strict=True)))
        np.testing.assert_allclose(np.reshape(found, expected.shape), expected, rtol=1e-12, atol=1e-13)


def test_activations_have_no_needless_kinks_or_jumps():
    assert trace(jax.nn.softplus, "x") is parse("log(1 + exp(x))")
    assert trace(lambda x: jnp.where(x > 0, x, 0), "x") is parse("max(0, x)")
    assert trace(lambda t: t % 2, "t") is parse("t - 2*floor(t/2)")
    assert "where" not in {node.op for node in walk(trace(FUNCTIONS["kinks"], XYZ))}


def test_floats_keep_their_binary_value():
    assert trace(lambda x: x * 0.1, "x").args[1].value == Fraction(0.1)
    assert trace(lambda w, x: w * 0.1 * x, np.float32(0.3), "x").args[0].value == Fraction(
        float(np.float32(0.3))
    ) * Fraction(0.1)
    weights = jnp.ones(1, jnp.float32)
    with pytest.warns(UserWarning, match="float32"):
        trace(lambda x: weights * 0.1 * x, "x")


def test_zeros_of_a_matrix_do_not_couple_states_but_domains_stay():
    assert names(*trace(lambda v: (np.diag([1.0, 2, 3]) @ v)[:1], XYZ)) == ["x"]
    assert trace(lambda x: 0 * jnp.log(x), "x") is parse("0*log(x)")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (jax.scipy.special.erf, "'erf'"),
        (lambda v: v.at[0].apply(jnp.sin), "'scatter'"),
        (lambda v: v.astype(jnp.bfloat16), "bfloat16"),
        (lambda v: jnp.where(jnp.isnan(jnp.sqrt(v)), 0.0, -1.0), r"sqrt\(x\) is NaN"),
        (lambda v: 1.0 * jnp.isfinite(1 / v), "1/x is NaN or infinite"),
        (lambda v: jnp.log(v) < jnp.inf, "NaN or infinite"),
        (lambda v: jax.lax.while_loop(lambda a: a < 1, jnp.exp, v[0]), "'while'"),
        (lambda v: v + jax.random.normal(jax.random.key(0)), "random"),
        (lambda v: abs(v + 1j), "Complex"),
        (lambda v: jnp.take(v, 3), "past the end"),
        (lambda v: jnp.linalg.solve(jnp.cos(v[0] * np.arange(1, 82).reshape(9, 9)), np.ones(9)), "9 coupled"),
        (lambda v: v.astype(int), "'convert_element_type'"),
        (lambda v: v if v[0] > 0 else -v, "`if`"),
        (lambda v: np.sin(v), "jax.numpy"),
        (lambda v: v + jnp.inf, "inf"),
        (lambda v: (jnp.ones((3000, 1000)) * v[0]).sum(), "operations"),
    ],
)
def test_unsupported_code_is_refused_by_name(function, words):
    with pytest.raises(InputError, match=words):
        trace(function, XYZ)


def test_too_many_weights_are_refused_before_they_are_named():
    weights = np.ones((3000, 1000))
    for call in (
        lambda: from_jax(lambda t, x, w: w[0, 0] * x, ["x"], weights),
        lambda: trace(lambda x, w: w[0, 0] * x, "x", weights),
        lambda: trace(lambda x: (x * weights)[0, 0], "x"),
    ):
        with pytest.raises(InputError, match="inputs and operations"):
            call()


def test_a_system_and_its_values_share_names():
    def field(t, x, params):
        (w, b), gust = params["layers"][0], params["gust"]
        return jnp.array([x[1], -params["k"] * jnp.sin(x[0]) + jnp.tanh(w @ x + b).sum() + gust * t])

    params = {"k": 2.0, "layers": [(MATRIX[:, :2], jnp.ones(3))], "gust": "w"}
    system = from_jax(field, ["angle", "speed"], params, disturbances={"w": (-1, 1)})
    values = flatten(params)
    assert values["layers_0_0_2_1"] == MATRIX[2, 1]
    assert set(names(*system.dynamics.values())) == {*values, "angle", "speed", "t", "w"}
    assert parse(str(system.dynamics["speed"])) is system.dynamics["speed"]
    found = floats.values(system.dynamics.values(), values | {"angle": 0.3, "speed": -1, "t": 2, "w": 0.5})
    np.testing.assert_allclose(found, field(2, jnp.array([0.3, -1]), params | {"gust": 0.5}), rtol=1e-5)
    assert trace(lambda p, x: p[1] * x, named(np.ones(2), "gain"), "x") is parse("gain_1*x")


def test_states_may_be_a_dict_and_mistakes_are_named():
    system = from_jax(lambda t, x, k: {"b": -k * x["b"], "a": x["b"]}, {"a": "A", "b": "B"}, 1.0)
    assert system.dynamics == {"A": parse("B"), "B": parse("-p*B")}
    with pytest.raises(InputError, match="1 derivatives for 2 states"):
        from_jax(lambda t, x, p: x[0], ["a", "b"])
    with pytest.raises(InputError, match="'a' is both"):
        from_jax(lambda t, x, p: x, ["a"], {"a": 1.0})
    with pytest.raises(InputError, match="w_0"):
        flatten({"w": np.ones(1), "w_0": 1.0})


Rates = collections.namedtuple("Rates", "v x")
Unrelated = collections.namedtuple("Unrelated", "second first")


@pytest.mark.parametrize(
    ("states", "result"),
    [
        (["x", "v"], {"x": 1.0, "v": 2.0}),
        (["x", "v"], collections.OrderedDict(v=2.0, x=1.0)),
        (["x", "v"], Rates(x=1.0, v=2.0)),
        (["x", "v"], Unrelated(1.0, 2.0)),
        (["x", "v"], [(1.0,), np.array([2.0])]),
        (Rates(x="x", v="v"), np.array([2.0, 1.0])),
        (collections.OrderedDict(b="x", a="v"), {"b": 1.0, "a": 2.0}),
        ({"x": "v", "v": "x"}, {"x": 2.0, "v": 1.0}),
        ({"body": {"z": ["x"], "a": "v"}}, {"body": collections.OrderedDict(z=np.ones(1), a=2.0)}),
    ],
)
def test_each_derivative_goes_to_its_own_state(states, result):
    assert from_jax(lambda t, x, p: result, states).dynamics == {"x": number(1), "v": number(2)}


@pytest.mark.parametrize(
    ("states", "result"),
    [
        (["x", "v"], {"dx": 1.0, "dv": 2.0}),
        (["x", "v"], [{"x": 1.0}, 2.0]),
        (["x", "y"], Rates(1.0, 2.0)),
        ({"x": "x", "v": "v"}, np.ones(2)),
        (({"x": "x", "v": "v"},), np.ones(2)),
        ({"a": ["x", "y"], "b": "z"}, {"a": 1.0, "b": np.ones(2)}),
    ],
)
def test_derivatives_in_an_unclear_order_are_refused(states, result):
    with pytest.raises(InputError, match="cannot be matched"):
        from_jax(lambda t, x, p: result, states)


def test_a_module_may_hold_functions_flags_and_keys():
    net = {"w": np.array([2.0]), "squash": jnp.tanh, "linear": False, "key": jax.random.key(0)}

    def output(net, x):
        return net["w"][0] * (x if net["linear"] else net["squash"](x))

    assert flatten(net) == {"w_0": 2.0}
    assert trace(output, net, "x") is parse("2*tanh(x)")
    assert from_jax(lambda t, x, net: output(net, x), ["x"], net).dynamics["x"] is parse("w_0*tanh(x)")


def test_integers_wrap_only_where_they_do_in_jax():
    assert trace(lambda n: n, np.uint64(2**64 - 1)) is number(2**64 - 1)
    assert trace(lambda x: (x >= 0).astype(jnp.uint8) - 1, "x") is parse("where(x, 0, 255)")
    assert trace(lambda n, x: sum(x for _ in range(n)), 2, "x") is parse("x + x")


def test_a_test_for_nan_leaves_the_domain_as_it_is():
    assert trace(lambda x: jnp.nan_to_num(jnp.sqrt(x)), "x") is parse("sqrt(x)")
    assert trace(lambda x: jnp.isnan(jnp.exp(x)), "x") is number(0)
    either = trace(lambda x: (jnp.sqrt(x) >= 1) | (jnp.sqrt(x) < 1), "x")
    np.testing.assert_equal(floats.values([either], {"x": np.array([-1.0, 4.0])})[0], [np.nan, 1])


@pytest.mark.parametrize(
    "function",
    [
        lambda v: jnp.interp(v[0], np.arange(100) / 7, np.sin(np.arange(100))),
        lambda v: jnp.interp(v[0] / v[1], np.array([0, 0.3, 1]), jnp.array([v[1], 2, v[2]])),
        lambda v: jnp.piecewise(v, [v < -1, v > 2], [-1.0, lambda a: a * a, lambda a: (5 * a + 2) / 3]),
        lambda v: jnp.sign(v) * v**2 + (v > 1) * (v - 1),
        jax.grad(lambda v: (jnp.tanh(v) + jax.nn.softplus(v)).sum()),
        lambda v: jnp.linalg.inv(jnp.outer(v, v) + jnp.eye(3)),
    ],
)
def test_continuous_functions_of_states_have_no_jumps(function):
    assert not {"where", "sign"} & {node.op for node in walk(np.ravel(trace(function, XYZ)))}


def test_a_selection_that_guards_a_pole_stays():
    root = trace(lambda x: jnp.where(x > 0, x * jnp.log(x), 0), "x")
    assert floats.values([root], {"x": -1.0}) == [0]


def test_a_linear_system_needs_no_pivot_to_stay_away_from_zero():
    roots = trace(lambda v: jnp.linalg.solve(jnp.array([[v[0], v[1]], [v[2], v[0]]]), v[1:]), XYZ)
    assert floats.values(roots, {"x": 0.0, "y": 2.0, "z": 3.0}) == [1, 1]
    assert trace(lambda: jnp.linalg.inv(np.array([[0.0, 3], [1, 1]])))[0, 0] is number(Fraction(-1, 3))


ROUTES = {
    "trace": lambda f: trace(f, "x"),
    "from_jax": lambda f: from_jax(lambda t, x, p: f(x), ["x"]),
    "problem": lambda f: synth.Problem(horizon=1, initial={"x": 1}, dynamics=lambda t, x, p: f(x)),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_a_translation_that_differs_from_jax_is_refused(route, monkeypatch):
    calls = itertools.count(1)
    with pytest.raises(InputError, match="must be pure"):
        route(lambda x: next(calls) * x)
    monkeypatch.setitem(elementwise._REAL, "expm1", lambda a: parse("exp(x) - 1.000001"))
    with pytest.raises(InputError, match="its translation gives"):
        route(jnp.expm1)


def test_a_problem_is_compared_at_its_own_scale(monkeypatch):
    def field(t, x, p):
        return jnp.expm1(jnp.sqrt(x - 1e9) / 1e6)

    monkeypatch.setitem(elementwise._REAL, "expm1", lambda a: 2 * a)
    for start in 2e9, (2e9, 3e9):
        with pytest.raises(InputError, match="its translation gives"):
            synth.Problem(horizon=1, initial={"x": start}, dynamics=field)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.expm1(1e-14 * x) + jax.nn.sigmoid(-60 - x * x),
        lambda x: jnp.tanh(jax.nn.softplus(800 + x) / 1000),
        lambda x: jax.lax.fori_loop(0, 100, lambda i, a: 4 * a * (1 - a), jax.nn.sigmoid(x)),
        lambda x: jnp.sin(100 * x.astype(jnp.float32)),
        lambda x: jnp.sinh(1e-12 * x),
    ],
)
def test_rounding_is_not_taken_for_a_difference(function):
    assert names(trace(function, "x")) == ["x"]


@pytest.mark.parametrize(
    "text",
    [
        "lambda*S^2/(E + I^1.5) - sqrt(S)/3",
        "min(S, E, 1) + abs(I - 2)*exp(-S) + pi",
        "where(S - 1, tanh(E), floor(I))*log(I)^-2",
        "sign(S - 1)*acos(E) + atan2(S, -I) + cosh(E)",
    ],
)
def test_sympy_round_trip_keeps_values_and_names(text):
    root = parse(text)
    for s in 0.5, 1, 1.7:
        env = {"lambda": 0.3, "S": s, "E": 0.9, "I": 2.4}
        assert floats.values([from_sympy(to_sympy(root))], env) == pytest.approx(floats.values([root], env))


def test_sympy_input():
    x, t = sympy.symbols("x t")
    assert expression(sympy.Float(0.1)) is number(0.1)
    assert expression(sympy.Function("y")(t) / x) is parse("y/x")
    assert expression(sympy.Piecewise((x, t < 1), (0, True))) is parse("where(t - 1, 0, x)")
    assert expression(sympy.Piecewise((x, x > 0), (0, True))) is parse("max(x, 0)")
    for bad, word in (type("sin", (sympy.Function,), {})(x), "'sin'"), (sympy.Dummy("x") - x, "Dummy"):
        with pytest.raises(InputError, match=word):
            expression(bad)
    assert latex(parse("0.1*x^2/gamma")) == r"\frac{0.1 x^{2}}{\gamma}"
    for bad, word in (sympy.gamma(x), "gamma"), (sympy.I * x, "Imaginary"), (sympy.Matrix([x]), "Matrix"):
        with pytest.raises(InputError, match=word):
            expression(bad)
