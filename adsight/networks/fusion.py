"""Joins gaze and boxes: the SSAT paper's two attention maps, and what a result says about elements."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from adsight.images.cells import box_axes, gaze_shares
from adsight.images.letterbox import to_image
from adsight.networks.layers import cell_centres, constants, content_axes, content_mask
from adsight.networks.overlaps import ramp
from adsight.vocabulary import BRAND_KINDS, COMMON_KINDS, KINDS, SOCIAL_WEIGHTS

BACKGROUND_WEIGHT = 0.3
GAUSSIAN_WINDOW = 13
GAUSSIAN_SIGMA = 2.3  # The paper names only the window; this is OpenCV's sigma for it.

FOCAL_SHARE = 0.1
# For "is this gaze on an element", the U-Net's cover map is right more often than the detector's boxes.
COVER_WEIGHT = 0.75

LISTED_CONFIDENCE = 0.3
# A box fades into the masks around the confidence at which it is listed, so that scores do not jump there.
FADE_CONFIDENCE = (0.05, 0.55)
# From here on a detection counts like a box that the caller gave.
SURE_CONFIDENCE = 0.7


class Fused(NamedTuple):
    attention_maps: Tensor
    measures: Tensor
    gaze_map: Tensor
    layout: Tensor
    brand_attention: Tensor
    heatmap: Tensor
    element_count: Tensor
    element_kinds: Tensor
    element_boxes: Tensor
    element_confidences: Tensor
    element_attention: Tensor


class Fusion(nn.Module):
    def __init__(self, map_side: int, heatmap_side: int | None = None) -> None:
        super().__init__()
        self.side, self.heatmap_side = map_side, heatmap_side

    def forward(self, gaze: Tensor, cover: Tensor, detections: Tensor, given: Tensor, frame: Tensor) -> Fused:
        """`gaze` and `cover` are (B, M, M); `detections` and the caller's `given` are rows like `Detector`'s."""
        boxes, confidence, kinds = merge_elements(detections, given, frame)
        rows, columns = box_axes(boxes, frame, torch.arange(self.side, dtype=boxes.dtype, device=boxes.device))
        fade = ramp(confidence, *FADE_CONFIDENCE)

        def union(weights: Tensor) -> Tensor:
            return ((weights[..., None] * rows)[..., :, None] * columns[..., None, :]).amax(dim=1)

        brand_weights = constants((float(kind in BRAND_KINDS) for kind in KINDS), gaze)[kinds]
        social_weights = constants((SOCIAL_WEIGHTS.get(kind, 0.0) for kind in KINDS), gaze)[kinds]
        element_mask = union(fade)
        saliency = smooth_and_normalise(weight_by_elements(gaze, element_mask))
        social = social_map(union(fade * social_weights), frame) * content_mask(frame, self.side)

        on_element = element_mask.lerp(cover, COVER_WEIGHT).maximum(union(confidence.floor()))
        on_brand = (gaze * union(brand_fade(confidence) * brand_weights)).sum(dim=(1, 2)).clamp(0, 1)[:, None]
        heatmap = without_padding(gaze, frame)
        captured = captured_share(heatmap, over_image(on_element * content_mask(frame, self.side), frame))
        heatmap = without_padding(gaze, frame, self.heatmap_side) if self.heatmap_side else heatmap

        listed = (confidence >= LISTED_CONFIDENCE).to(gaze.dtype)
        pixel_boxes = to_image(boxes, frame) * listed[..., None]
        return Fused(
            attention_maps=torch.stack([saliency, social], dim=1),
            measures=torch.cat([on_brand, captured, presence_and_size(boxes, confidence, kinds, frame)], dim=1),
            gaze_map=heatmap.relu(),  # Two outputs of a graph cannot be the same tensor.
            layout=torch.cat([pixel_boxes, torch.stack([confidence * listed, kinds * listed], dim=2)], dim=2),
            brand_attention=on_brand,
            heatmap=heatmap,
            element_count=listed.sum(dim=1, keepdim=True).int(),
            element_kinds=(kinds * listed).int(),
            element_boxes=pixel_boxes,
            element_confidences=confidence * listed,
            element_attention=gaze_shares(gaze, rows, columns) * listed,
        )


def merge_elements(detections: Tensor, given: Tensor, frame: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes, confidences and kinds. The caller's come first, and replace detections of their kind."""
    same_kind = (detections[:, :, None, 5] - given[:, None, :, 5]).abs() < 0.5
    replaced = (same_kind * given[:, None, :, 4]).amax(dim=2)
    elements = torch.cat([given, detections], dim=1)

    origin, extent = frame[:, None, :2], frame[:, None, 2:4]
    near, far = elements[..., :2].maximum(origin), elements[..., 2:4].minimum(origin + extent)
    in_image = (far - near).amin(dim=2) > 0
    confidence = torch.cat([given[..., 4], detections[..., 4] * (1 - replaced)], dim=1) * in_image

    # The caller's boxes all have confidence 1, and runtimes break ties differently.
    tie_break = 1e-6 * torch.arange(elements.shape[1], dtype=elements.dtype, device=elements.device)
    order = (confidence - tie_break).topk(detections.shape[1]).indices
    boxes = torch.cat([near, far], dim=2).gather(1, order[..., None].expand(-1, -1, 4))
    return boxes, confidence.gather(1, order), elements[..., 5].gather(1, order).long()


def presence_and_size(boxes: Tensor, confidence: Tensor, kinds: Tensor, frame: Tensor) -> Tensor:
    """For each common kind, how surely the ad shows one; then for each, about the root of the share that it covers."""
    of_kind = kinds[..., None] == constants(map(KINDS.index, COMMON_KINDS), kinds)
    weights = ramp(confidence, 0, SURE_CONFIDENCE)[..., None] * of_kind
    extents = (boxes[..., 2:] - boxes[..., :2]).relu() / frame[:, None, 2:4]
    covered = (weights * extents[..., :1] * extents[..., 1:]).sum(dim=1).clamp(max=1)
    return torch.cat([weights.amax(dim=1), (covered + 0.01).sqrt()], dim=1)


def brand_fade(confidence: Tensor) -> Tensor:
    """A square root from 0 to 1, offset so that it is nowhere steep.

    Brand attention follows this weight directly, and re-saving an ad moves middling confidences
    most; with the fade of Eq. 1's mask, one ad in twelve would move by more than 0.04.
    """
    offset = 0.02
    return ((confidence + offset).sqrt() - offset**0.5).relu() / ((1 + offset) ** 0.5 - offset**0.5)


def weight_by_elements(initial: Tensor, element_mask: Tensor) -> Tensor:
    """Eq. 1."""
    return initial * element_mask + (1 - element_mask) * initial * BACKGROUND_WEIGHT


def smooth_and_normalise(maps: Tensor) -> Tensor:
    """The 13x13 Gaussian that follows Eq. 1, then scaling to a peak of 1."""
    cells = torch.arange(maps.shape[1], dtype=maps.dtype, device=maps.device)
    distance = (cells[:, None] - cells).abs()
    blur = torch.exp(-0.5 * (distance / GAUSSIAN_SIGMA) ** 2) * (distance <= GAUSSIAN_WINDOW // 2)
    smooth = blur @ maps @ blur
    return smooth / smooth.amax(dim=(1, 2), keepdim=True)


def position_weight(frame: Tensor, side: int) -> Tensor:
    """Eq. 2 as printed, with max(H, W / 2) below the line, clamped at 0."""
    left, top, width, height = (frame[:, field, None, None] for field in range(4))
    centres = cell_centres(side, frame)
    distance = ((centres[None, :] - left - width / 2) ** 2 + (centres[:, None] - top - height / 2) ** 2).sqrt()
    return (1 - distance / height.maximum(width / 2)).relu()


def social_map(element_weights: Tensor, frame: Tensor) -> Tensor:
    """Eq. 3. Dividing by the map's own peak would erase the weights, so it is divided by the largest weight."""
    return element_weights * position_weight(frame, element_weights.shape[1]) / max(SOCIAL_WEIGHTS.values())


def captured_share(heatmap: Tensor, on_element: Tensor) -> Tensor:
    """(B, 1): the share of gaze that is both in the tenth of the image with most gaze and on an element."""
    stride = max(1, heatmap.shape[1] // 64)  # TensorRT's top-K takes a K of up to 3,840.
    gaze, on_element = (each[:, ::stride, ::stride].flatten(1) for each in (heatmap, on_element))
    focal, cells = gaze.topk(round(FOCAL_SHARE * gaze.shape[1]))
    return (focal * on_element.gather(1, cells)).sum(dim=1, keepdim=True) / gaze.sum(dim=1, keepdim=True)


def without_padding(gaze: Tensor, frame: Tensor, new_side: int | None = None) -> Tensor:
    """Gaze on a grid that spans the image, summing to 1."""
    stretched = over_image(gaze, frame, new_side)
    return stretched / stretched.sum(dim=(1, 2), keepdim=True)


def over_image(maps: Tensor, frame: Tensor, new_side: int | None = None) -> Tensor:
    """Resamples maps that are 0 in the canvas's padding to a grid that spans the image, by default of the same size."""
    side = maps.shape[1]
    centres = cell_centres(side, maps)

    def interpolation(start: Tensor, extent: Tensor, cover: Tensor) -> Tensor:
        samples = start[:, None] + extent[:, None] * cell_centres(new_side or side, maps)
        weights = (1 - (samples[:, :, None] - centres).abs() * side).relu()
        # A cell on the image's edge holds less gaze only because part of it is padding.
        return weights / (weights * cover[:, None]).sum(dim=2, keepdim=True)

    rows, columns = content_axes(frame, side)
    across = interpolation(frame[:, 0], frame[:, 2], columns).transpose(1, 2)
    return interpolation(frame[:, 1], frame[:, 3], rows) @ maps @ across
