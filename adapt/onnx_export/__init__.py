"""Making ONNX graphs, and rewriting them for speed: fused attention, fp16 and int8."""
