"""Divides a full-resolution mask among the instances, whose labels have a lower resolution."""

from collections.abc import Mapping

import cv2
import numpy as np

from movseg.tracking.blobs import Blob, crop_blob, find_blobs, merge_blobs

NO_OBJECT = -1
_BACKGROUND = -2
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


def partition_mask(
    mask: np.ndarray, labels: np.ndarray, confirmed_boxes: Mapping[int, np.ndarray], original_area: int
) -> tuple[dict[int, Blob], list[Blob] | None]:
    """Give each foreground pixel to a confirmed object, if one is near.

    Args:
        mask: (H, W) bool. It may have been edited since `labels` were predicted.
        labels: uint8 map of any resolution: 0 for the background, else 1 + an instance's index.
        confirmed_boxes: The xyxy box of each confirmed instance, by index. The pixels of another instance
            go to the object that it is a part of, if any.
        original_area: The pixel count of the mask that `labels` describe.

    Returns:
        The blobs by instance index, and the components that an edit added, or None if `mask` is unedited.
    """
    cell_size = np.divide(mask.shape[::-1], labels.shape[::-1])
    owners = [
        index if index in confirmed_boxes else _find_owner(labels, index, confirmed_boxes, cell_size)
        for index in range(int(labels.max()))
    ]
    blobs = _upsample_labels(mask, np.array([_BACKGROUND, *owners])[labels], set(owners))
    mask_area = np.count_nonzero(mask)
    is_edited = mask_area != original_area or mask_area > sum(blob.area for blob in blobs.values())
    blobs.pop(NO_OBJECT, None)
    return blobs, _extend_blobs(mask, blobs) if is_edited else None


def _find_owner(
    labels: np.ndarray, index: int, confirmed_boxes: Mapping[int, np.ndarray], cell_size: np.ndarray
) -> int:
    """Return the confirmed instance that touches or surrounds the instance `index`, or `NO_OBJECT`."""
    cells = (labels == index + 1).view(np.uint8)
    contact_counts = np.bincount(labels[cv2.dilate(cells, _NEIGHBORHOOD) > 0], minlength=256)[1:]
    x, y, width, height = cv2.boundingRect(cells)
    center = cell_size * (x + width / 2, y + height / 2)
    affinities = {
        other_index: contact_counts[other_index] + ((box[:2] <= center) & (center <= box[2:])).all()
        for other_index, box in confirmed_boxes.items()
    }
    return max(affinities, key=affinities.__getitem__) if any(affinities.values()) else NO_OBJECT


def _upsample_labels(mask: np.ndarray, cell_labels: np.ndarray, label_values: set[int]) -> dict[int, Blob]:
    """Give each pixel of `mask` the label that is densest around it, which makes the boundaries smooth."""
    scale = np.divide(mask.shape[::-1], cell_labels.shape[::-1])
    best_densities = np.zeros(mask.shape, np.uint8)
    regions = []
    for label in sorted(label_values):
        cell_densities = cv2.GaussianBlur((cell_labels == label) * np.uint8(255), (3, 3), 0)
        x, y, width, height = cv2.boundingRect(cell_densities)
        left, top = np.rint(scale * (x, y)).astype(int).tolist()
        right, bottom = np.rint(scale * (x + width, y + height)).astype(int).tolist()
        if left < right and top < bottom:
            slices = np.s_[top:bottom, left:right]
            densities = cv2.resize(
                cell_densities[y : y + height, x : x + width], (right - left, bottom - top)
            )
            is_densest = (densities > best_densities[slices]) & mask[slices]
            np.maximum(best_densities[slices], densities, out=best_densities[slices])
            regions.append((label, slices, densities, is_densest))
    blobs = {}
    for label, slices, densities, is_densest in regions:
        region = is_densest & (densities == best_densities[slices])
        if blob := crop_blob(region, slices[1].start, slices[0].start):
            blobs[label] = blob
    return blobs


def _extend_blobs(mask: np.ndarray, blobs: dict[int, Blob]) -> list[Blob]:
    """Merge each remaining component of `mask` into a larger blob that it touches. Return the others."""
    owner_labels = np.zeros(mask.shape, np.uint8)
    for index, blob in blobs.items():
        owner_labels[blob.slices][blob.mask] = index + 1
    neighbor_labels = cv2.dilate(owner_labels, _NEIGHBORHOOD)
    added_blobs = []
    for component in find_blobs(mask & (owner_labels == 0), 1):
        index = int(neighbor_labels[component.slices][component.mask].max()) - 1
        if index in blobs and component.area < blobs[index].area:
            blobs[index] = merge_blobs([blobs[index], component])
        else:
            added_blobs.append(component)
    return added_blobs
