"""Loading, indexing and cutting ONNX graphs. Knows no engine."""
