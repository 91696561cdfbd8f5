"""The models that the ablation trains, and the rows of its table."""

from dataclasses import dataclass, field
from typing import Any

from movseg.segmentation.settings import RefinerName
from movseg.training.two_stream.config import StageName

CRF_FRAME_STRIDE = 8


@dataclass(frozen=True)
class Variant:
    stage: StageName
    overrides: dict[str, Any] = field(default_factory=dict)
    """Changes to the recipe, with the keys of a recipe file."""
    dependencies: tuple[str, ...] = ()
    """Names of the variants that provide a memory's streams, or the MP-Net to fine-tune."""


@dataclass(frozen=True)
class AblationSpec:
    """One row of the table."""

    label: str
    variant_name: str
    published_j: float | None = None
    """J on DAVIS val in the conference paper (Tokmakov, Alahari and Schmid, ICCV 2017)."""
    refiner_name: RefinerName = "none"
    frame_stride: int = 1
    """Interval between the evaluated samples."""


def _make_motion_variant(*input_names: str, use_ground_truth_flow: bool = True) -> Variant:
    overrides = {"true_flow": use_ground_truth_flow, "network": {"inputs": input_names}}
    return Variant("motion", {"motion": overrides})


# The paper's dilations, scaled from a grid of 60 rows to one of 18.
_DEEPLAB_NETWORK = {"trunk": "deeplab-v2", "repository": "microsoft/resnet-50", "rates": (2, 4, 6, 8)}
_DEFAULT_STREAMS = ("dinov2", "tuned")

VARIANTS = {
    "frame": _make_motion_variant("frame"),
    "pair": _make_motion_variant("pair"),
    "true-vectors": _make_motion_variant("vectors"),
    "true-angle": _make_motion_variant("angle"),
    "frame-true-angle": _make_motion_variant("frame", "angle"),
    "vectors": _make_motion_variant("vectors", use_ground_truth_flow=False),
    "angle": _make_motion_variant("angle", use_ground_truth_flow=False),
    "tuned": Variant("motion", dependencies=("true-angle",)),
    "dinov2": Variant("appearance"),
    "deeplab": Variant("appearance", {"appearance": {"network": _DEEPLAB_NETWORK}}),
    "full": Variant("memory", {}, _DEFAULT_STREAMS),
    "reseeded": Variant("memory", {"seed": 1}, _DEFAULT_STREAMS),
    "no-appearance": Variant("memory", {"memory": {"network": {"streams": ["motion"]}}}, ("tuned",)),
    "no-motion": Variant("memory", {"memory": {"network": {"streams": ["appearance"]}}}, ("dinov2",)),
    "no-memory": Variant("memory", {"memory": {"network": {"directions": 0}}}, _DEFAULT_STREAMS),
    "one-direction": Variant("memory", {"memory": {"network": {"directions": 1}}}, _DEFAULT_STREAMS),
    "no-stops": Variant("memory", {"memory": {"stop_share": 0}}, _DEFAULT_STREAMS),
    "full-synthetic": Variant("memory", {}, ("dinov2", "true-angle")),
    "full-deeplab": Variant("memory", {}, ("deeplab", "tuned")),
}

SPECS_BY_GROUP = {
    "The whole system": (
        AblationSpec("full", "full", 70.1),
        AblationSpec("full, memory from another seed", "reseeded"),
        AblationSpec("no appearance", "no-appearance", 43.5),
        AblationSpec("no motion", "no-motion", 59.6),
        AblationSpec("no memory", "no-memory"),
        AblationSpec("one direction", "one-direction", 67.2),
        AblationSpec("no stop-and-go", "no-stops"),
        AblationSpec("MP-Net not tuned on real video", "full-synthetic"),
        AblationSpec("DeepLab-v2 for DINOv2", "full-deeplab"),
    ),
    "Appearance alone": (
        AblationSpec("DINOv2-small", "dinov2"),
        AblationSpec("DeepLab-v2, ResNet-50", "deeplab"),
    ),
    "MP-Net alone": (
        AblationSpec("one RGB frame", "frame"),
        AblationSpec("RGB pair", "pair"),
        AblationSpec("vectors, true flow", "true-vectors"),
        AblationSpec("angle field, true flow", "true-angle"),
        AblationSpec("RGB frame and angle field, true flow", "frame-true-angle"),
        AblationSpec("vectors, estimated flow", "vectors"),
        AblationSpec("angle field, estimated flow", "angle"),
        AblationSpec("angle field, true flow, then real video", "tuned"),
    ),
    f"On one of {CRF_FRAME_STRIDE} of those frames": (
        AblationSpec("full, without the CRF", "full", 70.1, frame_stride=CRF_FRAME_STRIDE),
        AblationSpec("full, with the CRF", "full", 75.9, refiner_name="crf", frame_stride=CRF_FRAME_STRIDE),
    ),
}
