"""The matting benchmark: generated composites with known alpha."""
