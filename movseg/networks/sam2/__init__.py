"""SAM 2.1 tiny (Ravi et al., 2024), implemented for small crops and for export to ONNX."""
