"""ONNX files of feed-forward networks. Importing this imports `onnx`, so do it only where one is needed."""

from synth.formats.onnx.reader import from_bytes, read_network
from synth.formats.onnx.writer import to_bytes

__all__ = ["from_bytes", "read_network", "to_bytes"]
