"""Runs an exported file from its metadata alone. Nothing here imports torch or onnx."""
