"""Hugging Face's tokenisers as ONNX graphs, which give the same ids on stock onnxruntime."""
