"""The ablation study of the two-stream model, on variants of the `small` recipe."""
