"""Serves exported files over HTTP. Nothing here imports torch or onnx."""
