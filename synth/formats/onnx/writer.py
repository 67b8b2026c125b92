"""A network as plain Gemm and activation nodes, which read back as the same network."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from reach.expression.network import Layer, Network

_OPSET, _IR_VERSION = 13, 7
_ACTIVATIONS = {
    "relu": "Relu", "leaky_relu": "PRelu", "tanh": "Tanh", "sigmoid": "Sigmoid", "softplus": "Softplus",
    "divide": "Div",
}  # fmt: skip


def to_bytes(network: Network) -> bytes:
    """The file's content. It holds single floats if no weight is rounded by that, and otherwise doubles."""
    arrays = [x for layer in network.layers for x in (layer.matrix, layer.bias, *layer.constants)]
    graph = _Graph(np.dtype(np.float32 if all(map(_is_single, arrays)) else np.float64))
    values = ["input"]
    for layer in network.layers:
        blocks = np.split(layer.matrix, np.cumsum([network.widths[i] for i in layer.sources])[:-1], axis=1)
        total = graph.node("Gemm", values[layer.sources[0]], blocks[0], layer.bias, transB=1)
        for source, block in zip(layer.sources[1:], blocks[1:], strict=True):
            term = graph.node("Gemm", values[source], block, np.zeros_like(layer.bias), transB=1)
            total = graph.node("Add", total, term)
        values.append(graph.activation(layer, total))
    graph.nodes[-1].output[0] = "output"
    kind = helper.np_dtype_to_tensor_dtype(graph.kind)
    source = helper.make_tensor_value_info("input", kind, ["batch", network.inputs])
    result = helper.make_tensor_value_info("output", kind, ["batch", network.outputs])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "network", [source], [result], graph.weights),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="stlsynth",
    )
    return model.SerializeToString(deterministic=True)


def _is_single(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool((values.astype(np.float32) == values).all())


class _Graph:
    def __init__(self, kind: np.dtype) -> None:
        self.kind = kind
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._stored(x) for x in operands]
        self.nodes.append(helper.make_node(operator, inputs, [f"value_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def activation(self, layer: Layer, total: str) -> str:
        kind, constants = layer.activation, layer.constants
        uniform = all((values == values[0]).all() for values in constants)
        if kind == "clip" and uniform:
            return self.node("Clip", total, *(values[0] for values in constants))
        if kind == "clip":
            return self.node("Min", self.node("Max", total, constants[0]), constants[1])
        if kind == "standardise":
            ones, zeros = np.ones_like(layer.bias), np.zeros_like(layer.bias)
            operands = total, ones, zeros, zeros, constants[0]
            return self.node("BatchNormalization", *operands, epsilon=float(constants[1][0]))
        if kind == "leaky_relu" and uniform and _is_single(constants[0]):
            return self.node("LeakyRelu", total, alpha=float(constants[0][0]))
        return total if kind == "linear" else self.node(_ACTIVATIONS[kind], total, *constants)

    def _stored(self, values: Any) -> str:
        key = f"weights_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, self.kind), key))
        return key
