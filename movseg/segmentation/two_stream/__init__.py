"""Inference with the two-stream model, which runs both streams and the memory on every frame."""
