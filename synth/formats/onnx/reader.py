"""From an ONNX file to a network with exactly its weights."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from reach.errors import InputError
from reach.expression.network import Network
from synth.formats.onnx.operators import OPERATORS, Tensor, widened
from synth.formats.onnx.signals import Layers, Signal

MAX_BYTES, MAX_NODES = 400_000_000, 10_000
_DAMAGED = "This is not an ONNX file, or it is damaged. Export the network again."
_REAL = {getattr(onnx.TensorProto, key) for key in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")}
_MALFORMED = TypeError, ValueError, LookupError, ArithmeticError, AttributeError


def read_network(path: Path) -> tuple[Network, list[Path]]:
    """The network, and the files of external data that it was read with."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"The file is larger than the limit of {MAX_BYTES // 10**6} MB.")
        graph = _Graph(data, path.parent)
        return graph.network(), graph.files
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def from_bytes(data: bytes) -> Network:
    """The network of a file's content, which has no external data."""
    return _Graph(data, None).network()


class _Graph:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        self.folder = folder
        self.files: list[Path] = []
        try:
            model = onnx.load_model_from_string(data)
        except DecodeError:
            raise InputError(_DAMAGED) from None
        self.graph = model.graph
        if not self.graph.input or not self.graph.output:
            raise InputError(_DAMAGED)
        if len(self.graph.node) > MAX_NODES:
            raise InputError(f"The network has more nodes than the limit of {MAX_NODES:,}.")

    def network(self) -> Network:
        values: dict[str, Any] = {item.name: self._array(item) for item in self.graph.initializer}
        shapes = {item.name: _shape(item) for item in self.graph.input if item.name not in values}
        layers, first = Layers(sum(map(math.prod, shapes.values()))), 0
        for key, shape in shapes.items():
            values[key] = Signal.of(layers, first + np.arange(math.prod(shape)).reshape(shape))
            first += math.prod(shape)
        with np.errstate(all="ignore"):
            for node in self._needed():
                values |= zip(node.output, self._results(node, values), strict=False)
        results = [values.get(item.name) for item in self.graph.output]
        signals = [result for result in results if isinstance(result, Signal)]
        if len(signals) < len(results):
            raise InputError("An output does not depend on the network's input. Export the network again.")
        return layers.network(np.concatenate([signal.neurons.ravel() for signal in signals]))

    def _needed(self) -> list[onnx.NodeProto]:
        wanted, nodes = {item.name for item in self.graph.output}, []
        for node in reversed(self.graph.node):
            if not wanted.isdisjoint(node.output):
                wanted.update(filter(None, node.input))
                nodes.append(node)
        return nodes[::-1]

    def _results(self, node: onnx.NodeProto, values: dict[str, Any]) -> list[Tensor]:
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise InputError(
                f"The operator {node.op_type!r} is not supported. A network may have dense layers, with "
                "ReLU, leaky ReLU, tanh, sigmoid, softplus or clip."
            )
        title = f"The {node.op_type} node {node.name or node.output[0]!r}"
        if any(key and values.get(key) is None for key in node.input):
            raise InputError(f"{title} reads a value that nothing gives. Export the network again.")
        try:
            options = {item.name: self._attribute(item) for item in node.attribute}
            options.pop("consumed_inputs", None)  # a hint about memory, in opset 1
            options |= {"num_outputs": len(node.output)} if node.op_type == "Split" else {}
            # Up to opset 13, training shows in the further outputs.
            if node.op_type == "BatchNormalization" and any(node.output[1:]):
                options["training_mode"] = 1
            result = OPERATORS[node.op_type](*(values[key] if key else None for key in node.input), **options)
        except InputError as error:
            raise InputError(f"{title} is not supported: {str(error).rstrip('.')}.") from None
        except _MALFORMED:
            message = (
                f"{title} has shapes, attributes or weights that do not fit it. Export the network again."
            )
            raise InputError(message) from None
        return result if isinstance(result, list) else [result]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        return self._array(value) if isinstance(value, onnx.TensorProto) else value

    def _array(self, tensor: onnx.TensorProto) -> np.ndarray:
        try:
            if external_data_helper.uses_external_data(tensor):
                self._load_external(tensor)
            with np.errstate(all="ignore"):
                values = widened(numpy_helper.to_array(tensor))
        except InputError:
            raise
        except (*_MALFORMED, onnx.checker.ValidationError):
            raise InputError(f"The weights {tensor.name!r} are damaged. Export the network again.") from None
        if np.isnan(values).any():
            raise InputError(f"A weight in {tensor.name!r} is not finite.")
        return values

    def _load_external(self, tensor: onnx.TensorProto) -> None:
        location = external_data_helper.ExternalDataInfo(tensor).location
        path = self.folder and (self.folder / location).resolve()
        if not (self.folder and path and path.parent == self.folder.resolve() and path.is_file()):
            raise InputError(f"Its external data {location!r} must be a file beside it.")
        external_data_helper.load_external_data_for_tensor(tensor, str(self.folder))
        tensor.data_location = onnx.TensorProto.DEFAULT
        self.files += [path] * (path not in self.files)


def _shape(source: onnx.ValueInfoProto) -> tuple[int, ...]:
    """The shape of an input, with a batch of one."""
    kind = source.type.tensor_type
    if kind.elem_type not in _REAL:  # whose arithmetic truncates and wraps
        raise InputError(f"The input {source.name!r} is not of floats. Export the network with floats.")
    sizes = [axis.dim_value for axis in kind.shape.dim]
    if not kind.HasField("shape") or sum(size <= 0 for size in sizes) > 1:
        raise InputError(f"The input {source.name!r} has no fixed size. Export the network with one.")
    return tuple(max(size, 1) for size in sizes)
