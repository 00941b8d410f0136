"""The ONNX side: converting, joining, verifying and running. Private."""
