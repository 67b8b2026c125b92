"""ONNX files, in the styles of the usual exporters, mean what onnxruntime computes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from reach.errors import InputError
from reach.expression.network import Layer, Network
from synth.formats.onnx import from_bytes, read_network, to_bytes


class Graph:
    """`g.Relu(x)` adds a node. A tuple stands for random weights of that shape."""

    def __init__(self, shape=("N", 3), opset=13):
        self.inputs, self.opset, self.nodes, self.weights = {"x": shape}, opset, [], []
        self.random = np.random.default_rng(0)

    def __getattr__(self, operator):
        def add(*operands, results=1, **attributes):
            names = [f"v{len(self.nodes)}_{i}" for i in range(results)]
            self.nodes.append(
                helper.make_node(operator, list(map(self.stored, operands)), names, **attributes)
            )
            return names if results > 1 else names[0]

        return add

    def stored(self, value):
        if isinstance(value, str):
            return value
        array = self.random.normal(size=value) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, *results):
        inputs = [helper.make_tensor_value_info(k, TensorProto.FLOAT, s) for k, s in self.inputs.items()]
        outputs = [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in results]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", self.opset)])

    def dense(self, x, before, after):
        return self.Gemm(x, (after, before), (after,), transB=1)


def pytorch(g):
    x = g.Div(g.Sub("x", (3,)), [3.0, -0.7, 11.0])
    x = g.LeakyRelu(g.dense(g.Softplus(g.dense(x, 3, 8)), 8, 8), alpha=0.2)
    return g.Add(g.Mul([2.5, -0.3], g.Clip(g.dense(x, 8, 2), -1.0, 0.5)), (2,))


def keras(g):
    x = g.Mul(g.Sub("x", (1, 3)), (1, 3))
    x = g.PRelu(g.Add((6,), g.MatMul(g.Identity(x), (3, 6))), (6,))
    return g.Tanh(g.MatMul(g.Sigmoid(g.Add(g.MatMul(g.MatMul(x, (6, 6)), (6, 5)), (5,))), (5, 2)))


def matlab(g):
    g.inputs["x"], g.opset = (1, 1, 1, 3), 8
    x = g.Conv(g.Sub("x", (1, 1, 1, 3)), (7, 1, 1, 3), (7,), kernel_shape=[1, 3], pads=[0] * 4, group=1)
    return g.Flatten(g.Clip(g.Conv(g.Relu(x), (2, 7, 1, 1), (2,)), min=-0.5))


def residual(g):
    hidden = g.Relu(g.dense("x", 3, 3))
    hidden = g.Tanh(g.Add(g.dense(hidden, 3, 3), hidden))
    twice = g.Sum(g.dense(hidden, 3, 3), g.dense(hidden, 3, 3), hidden, hidden)
    return g.dense(g.Concat(g.Sub("x", twice), g.Neg(hidden), "x", [[0.1]], axis=1), 10, 2)


def scaled_products(g):
    x = g.Gemm((4, 3), "x", (4, 1), transB=1, alpha=0.3, beta=-1.7)
    return g.Max(g.Min(g.Gemm(g.Relu(x), (4, 2), transA=1), (2,)), [-3.0, -2.0])


def reshapes(g):
    g.inputs["x"] = ("N", 2, 3)
    batch = g.Unsqueeze(g.Gather(g.Shape("x"), 0), [0])
    x = g.Reshape(g.Transpose(g.MatMul("x", (3, 2)), perm=[0, 2, 1]), g.Concat(batch, [-1], axis=0))
    first, second = g.Split(g.Cast(g.Dropout(x), to=TensorProto.FLOAT), [1, 3], axis=1, results=2)
    x = g.Sub(g.Slice(second, [-1], [-9], [1], [-1]), first)
    half = g.Div(g.Constant(value_float=1.0), 2.0)
    return g.Mul(g.MatMul((2, 4), g.Squeeze(g.Gather(x, [0, 0, 2, 1], axis=1), [0])), half)


def normalised(g):
    g.inputs["x"] = (1, 2, 2)
    x = g.BatchNormalization("x", (2,), (2,), (2,), [3e4, 0.5], epsilon=0.1, momentum=0.9)
    x = g.BatchNormalization(g.dense(g.Flatten(x), 4, 3), (3,), (3,), (3,), [2.0, 1e-4, 0.3])
    return g.dense(g.Relu(x), 3, 2)


def batches_of_one_matrix(g):
    x = g.MatMul((1, 1, 4, 2), g.Transpose(g.MatMul("x", (1, 3, 2)), perm=[0, 2, 1]))
    return g.Add(g.MatMul(g.Reshape(x, [-1]), (1, 4, 2)), g.Transpose(g.MatMul((4,), g.Concat(x, x, axis=3))))


def several_ends(g):
    g.inputs["y"] = (1, 2)
    x = g.Tanh(g.dense(g.Concat("y", "x", axis=-1), 5, 4))
    g.Softmax(x)  # which no output needs
    return g.dense(x, 4, 1), x


def run(data, values):
    session = onnxruntime.InferenceSession(data)
    is_double = "double" in session.get_inputs()[0].type
    feed, values = {}, values.astype(float if is_double else np.float32)
    for source in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in source.shape]
        feed[source.name], values = values[: np.prod(shape)].reshape(shape), values[np.prod(shape) :]
    return np.concatenate([result.ravel() for result in session.run(None, feed)])


STYLES = pytorch, keras, matlab, residual, scaled_products, reshapes, normalised, batches_of_one_matrix


@pytest.mark.parametrize("style", [*STYLES, several_ends])
def test_a_file_and_its_copy_compute_what_onnxruntime_does(style):
    graph = Graph()
    data = graph.model(*np.atleast_1d(style(graph)).tolist()).SerializeToString()
    network = from_bytes(data)
    copy = to_bytes(network)
    onnx.checker.check_model(copy, full_check=True)
    for x in graph.random.normal(size=(10, network.inputs)).astype(np.float32):
        assert network(x) == pytest.approx(run(data, x), rel=1e-4, abs=1e-5)
        assert network(x) == pytest.approx(run(copy, x), rel=1e-4, abs=1e-5)
    # A Min after a Max reads back as two layers.
    assert from_bytes(copy) == network or style is scaled_products


def test_opset_6_broadcasts_along_its_axis():
    g = Graph((1, 2, 1, 2), opset=6)
    x = g.Relu(g.Sub("x", [10.0, 20.0], broadcast=1, axis=1), consumed_inputs=[0])
    model = g.model(g.Gemm(x, [[1.0, 2, 3, 4]], [0.5], broadcast=1, transB=1))
    assert from_bytes(model.SerializeToString())(np.array([11.0, 12, 23, 4])) == 1 + 4 + 9 + 0.5


def test_opset_6_has_a_slope_for_each_channel():
    g = Graph((1, 2, 1, 1), opset=6)
    network = from_bytes(g.model(g.PRelu("x", [2.0, 3.0])).SerializeToString())
    assert network(np.array([-1.0, -1.0])).tolist() == [-2, -3]


def test_an_input_of_integers_is_refused_since_its_quotients_are_truncated():
    g = Graph()
    model = g.model(g.Div("x", 2))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    with pytest.raises(InputError, match="not of floats"):
        from_bytes(model.SerializeToString())


def test_doubles_are_written_exactly_as_plain_nodes():
    random = np.random.default_rng(0)
    network = Network(
        [Layer(random.normal(size=(4, 2)), random.normal(size=4), "tanh"), Layer([[0.1] * 4], [0])]
    )
    data = to_bytes(network)
    assert [node.op_type for node in onnx.load_from_string(data).graph.node] == ["Gemm", "Tanh", "Gemm"]
    assert from_bytes(data) == network


@pytest.mark.parametrize(
    "build, words",
    [
        (lambda g: g.Softmax("x"), "'Softmax' is not supported"),
        (lambda g: g.Relu("x", domain="com.example"), "'Relu' is not supported"),
        (lambda g: g.Mul("x", "x"), "must be a constant"),
        (lambda g: g.Div(1.0, "x"), "divisor must be a constant"),
        (lambda g: g.Div("x", [1.0, 0, 1]), "divides by 0"),
        (lambda g: g.Mul("x", g.Div(1.0, 3.0)), "no float holds"),
        (lambda g: g.Cast("x", to=TensorProto.INT32), "rounds"),
        (lambda g: g.BatchNormalization("x", *[[1.0] * 3] * 4, training_mode=1), "evaluation mode"),
        (lambda g: g.BatchNormalization("x", *[[1.0] * 3] * 4, results=5)[0], "evaluation mode"),
        (lambda g: g.BatchNormalization("x", *[[-1.0] * 3] * 4), "variances above"),
        (lambda g: g.Dropout("x", 0.5, 1), "evaluation mode"),
        (lambda g: g.Conv(g.Reshape("x", [1, 1, 3]), (2, 1, 2)), "whole input"),
        (lambda g: g.Conv(g.Reshape("x", [1, 1, 3]), (2, 1, 3), pads=[1, 1]), "padding"),
        (lambda g: g.dense("x", 4, 2), "do not fit"),
        (lambda g: g.Tanh("x", gain=2.0), "do not fit"),
        (lambda g: g.Relu("missing"), "nothing gives"),
        (lambda g: g.Add("x", [1.0, np.nan, 1]), "not finite"),
        (lambda g: g.MatMul("x", [[np.inf], [1], [1]]), "not finite"),
        (lambda g: g.MatMul("x", (3, 5001)), "5,000"),
    ],
)
def test_anything_else_gets_one_message(build, words):
    graph = Graph()
    with pytest.raises(InputError, match=words):
        from_bytes(graph.model(build(graph)).SerializeToString())


def test_a_damaged_file_is_refused_or_still_a_network():
    graph = Graph()
    data, refused = graph.model(pytorch(graph)).SerializeToString(), 0
    for at in range(0, len(data), 2):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1 << at % 7]) + data[at + 1 :]:
            try:
                from_bytes(damaged)
            except InputError:
                refused += 1
    assert refused > len(data) / 2


def test_external_data_is_read_only_from_beside_the_file(tmp_path):
    graph = Graph()
    model = graph.model(keras(graph))
    expected, path = from_bytes(model.SerializeToString()), tmp_path / "inner" / "net.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="net.data", size_threshold=0)
    assert read_network(path) == (expected, [path.with_suffix(".data")])
    with pytest.raises(InputError, match="beside it"):
        from_bytes(path.read_bytes())

    path.with_suffix(".data").rename(outside := tmp_path / "net.data")
    path.with_suffix(".data").symlink_to(outside)
    for location in "net.data", "../net.data", str(outside), "absent":
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match="beside it"):
            read_network(path)
