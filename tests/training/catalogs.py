"""A small catalog of generated images for the scene generators."""

from dataclasses import dataclass

import numpy as np

from movseg.training.synthetic.catalog import ImageCatalog
from tests.scenes import draw_object, make_background


@dataclass(frozen=True)
class GeneratedImage:
    seed: int

    def read_rgba(self):
        image = make_background((200, 150), self.seed)
        mask = draw_object(image, (100, 75), 20 + 5 * self.seed, self.seed)
        return np.dstack([image, np.uint8(255) * mask])


IMAGES = [GeneratedImage(seed) for seed in range(4)]
CATALOG = ImageCatalog(IMAGES, {"animal": IMAGES[:2], "pedestrian": IMAGES[2:]})
