"""Dataset readers, one module per dataset. The option types here import no third-party package."""

from typing import Literal

Split = Literal["train", "val"]
TrainTestSplit = Literal["train", "test"]
RenderPass = Literal["final", "clean"]
"""FlyingThings3D's render passes. Only `final` has motion blur and depth of field."""
