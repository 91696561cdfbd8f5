"""Accuracy and speed benchmarks. The option types here import no third-party package."""

from typing import Literal

BaselineName = Literal["mog2", "knn"]
WorkloadName = Literal["late-start", "first-run", "exports", "flow", "memory", "threads", "workers", "labels"]
