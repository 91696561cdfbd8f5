"""The outputs of a segmentation job. `registry.py` lists them, and `pipeline.py` runs them."""
