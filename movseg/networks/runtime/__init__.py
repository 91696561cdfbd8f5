"""Inference runtimes: ONNX Runtime on the CPU, and torch on GPUs."""
