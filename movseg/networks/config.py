"""Dimensions shared by the networks and their callers. This module does not import torch.

Every input size is an integer multiple of the backbone's patch grid, whose height and width are
written h and w throughout this package. With a 32×18 grid, a (N, 16, 4h, 4w) tensor is 128×72.
"""

from dataclasses import dataclass

PATCH_SIZE = 14
"""Pixels per grid cell in the backbone's input."""
DECODER_SCALE = 16
"""Pixels per grid cell in the frame decoder's input image and output logits."""
FLOW_SCALE = 8
"""Pixels per grid cell in the optical flow estimator's input."""
MOTION_SCALE = 4
"""Pixels per grid cell in MP-Net's input and in thumbnails."""

BACKBONE_CHANNELS = 384
BACKBONE_LAYERS = (5, 9, 12)
"""One-based indices of the transformer blocks whose outputs are concatenated as features."""
FEATURE_CHANNELS = len(BACKBONE_LAYERS) * BACKBONE_CHANNELS

MOTION_CHANNELS = 6
"""Motion feature channels per ordered pair of frames."""
KEYFRAME_FLOW_CHANNELS = MOTION_CHANNELS + 4
"""On a keyframe, each pair also has geometry channels."""
FRAME_FLOW_COUNT = 2
"""The pairs of a frame: with the previous frame and with the next."""
KEYFRAME_FLOW_COUNT = 4
"""The pairs of a keyframe: those two, and then two over a longer distance."""

OBJECT_CHANNELS = 9
"""What the decoders predict about each pixel's object, in the three groups below."""
BOX_CHANNELS = slice(0, 4)
"""log(distance / BOX_DISTANCE_SCALE) to the left, top, right and bottom of the object's amodal box."""
QUALITY_CHANNEL = 4
"""The logit of that box's expected IoU with the true one."""
CATEGORY_CHANNELS = slice(5, 9)
"""The logits of `CATEGORIES`."""
BOX_DISTANCE_SCALE = 8
"""In pixels of the (4h, 4w) map."""

# Features are stored as int8, round(scale * value), so that thousands of frames fit in memory.
FEATURE_QUANTIZATION_SCALE = 16
MOTION_QUANTIZATION_SCALE = 48


@dataclass(frozen=True)
class LevelConfig:
    """The convolutions of MP-Net at one resolution: one per entry of `kernel_sizes`."""

    channels: int
    kernel_sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.channels < 1:
            raise ValueError(f"a level's channel count must be >= 1, got {self.channels}")
        if not self.kernel_sizes or any(size < 1 or size % 2 == 0 for size in self.kernel_sizes):
            raise ValueError(f"a level requires one or more odd kernel sizes >= 1, got {self.kernel_sizes}")


@dataclass(frozen=True, kw_only=True)
class MPNetConfig:
    """The levels of MP-Net, each tuple ordered from fine to coarse."""

    encoder: tuple[LevelConfig, ...]
    """Each level halves the resolution."""
    decoder: tuple[LevelConfig, ...]
    """Each level doubles the resolution, starting from the coarsest encoder level."""
    full_size_stem: bool = False
    """Whether the first encoder level has stride 1 instead of 2."""

    def __post_init__(self) -> None:
        if not 0 < len(self.decoder) < len(self.encoder):
            raise ValueError(
                "the decoder requires at least one level and fewer levels than the encoder, "
                f"got {len(self.decoder)} and {len(self.encoder)}"
            )

    @property
    def stride(self) -> int:
        """Input pixels per output pixel."""
        return 2 ** (len(self.encoder) - len(self.decoder) - self.full_size_stem)


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Dimensions of the keyframe model. The field names are keys in the weights file's header."""

    appearance_channels: int = 128
    motion_channels: tuple[int, ...] = (32, 48, 64, 96)
    """Channels of each MP-Net encoder level."""
    fusion_channels: int = 96
    hidden_channels: int = 32
    """Channels of the ConvGRU's hidden state."""
    gru_kernel_size: int = 3
    propagated_channels: int = 6
    """Channels that are warped from a keyframe to its neighboring frames, including the logit."""
    decoder_channels: int = 32
    adapter_rank: int = 16
    encoder_block_count: int = 3
    decoder_block_count: int = 2
    """Transformer blocks in the keyframe decoder, as `encoder_block_count` is for the encoder."""
    supports_coarse_backbone: bool = True
    """Whether it was trained with backbone grids that are coarser than the patch grid."""
    predicts_objects: bool = True
    """Whether its object channels were trained."""

    @property
    def mpnet(self) -> MPNetConfig:
        """The MP-Net layout, whose output is at the resolution of the patch grid."""
        return MPNetConfig(
            encoder=tuple(LevelConfig(channels, (3, 3)) for channels in self.motion_channels),
            decoder=tuple(LevelConfig(channels, (3,)) for channels in self.motion_channels[1:-1]),
        )
