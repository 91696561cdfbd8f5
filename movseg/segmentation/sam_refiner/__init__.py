"""`--refine sam`: SAM 2.1 refines object boundaries; the coarse motion logits select the objects."""
