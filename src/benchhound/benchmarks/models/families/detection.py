"""Mask R-CNN, from torchvision."""

from __future__ import annotations

from typing import Any

import torch
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from benchhound.benchmarks.models.families import weights
from benchhound.benchmarks.models.families.order import Order
from benchhound.benchmarks.models.model import Model

_CLASSES = 91
_OBJECTS = 7  # about the mean in a COCO image
_TINY = {
    "min_size": 64,
    "rpn_post_nms_top_n_train": 16,
    "rpn_post_nms_top_n_test": 16,
    "box_batch_size_per_image": 8,
    "box_detections_per_img": 4,
}


class OnGivenBoxes(torch.nn.Module):
    """Every layer of the detector, without the ranking of boxes, which rounding can reorder."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: list[torch.Tensor], boxes: list[torch.Tensor]) -> Any:
        batch, _ = self.detector.transform(images)
        features = self.detector.backbone(batch.tensors)
        heads, regions = self.detector.roi_heads, (features, boxes, batch.image_sizes)
        return (
            self.detector.rpn.head(list(features.values())),
            heads.box_predictor(heads.box_head(heads.box_roi_pool(*regions))),
            heads.mask_predictor(heads.mask_head(heads.mask_roi_pool(*regions))),
        )


def mask_rcnn(order: Order) -> Model:
    with torch.device("meta" if order.device.type == "meta" else "cpu"):
        backbone = resnet_fpn_backbone(backbone_name="resnet18" if order.tiny else "resnet50", weights=None)
        # Untrained scores are all below the usual threshold, which would leave the mask head no work.
        detector = MaskRCNN(backbone, _CLASSES, box_score_thresh=0.0, **(_TINY if order.tiny else {}))
    detector.to(order.device, order.dtype)
    height, width = (64, 96) if order.tiny else (480, 640)
    images = list(torch.rand(order.batch, 3, height, width).to(order.device, order.dtype))
    weights.condition(backbone, lambda: backbone(torch.randn(1, 3, 64, 64).to(order.device)))

    targets = [_target(height, width, order) for _ in images]
    if order.accuracy:
        return order.model(OnGivenBoxes(detector), images, [target["boxes"] for target in targets])
    if order.train:
        return order.model(detector, images, targets, loss=lambda losses: sum(losses.values()))
    return order.model(detector, images)


def _target(height: int, width: int, order: Order) -> dict[str, torch.Tensor]:
    half = torch.tensor([width, height]) // 2
    corners = (torch.rand(_OBJECTS, 2) * half).long()
    boxes = torch.cat([corners, corners + half // 4 + (torch.rand(_OBJECTS, 2) * half / 2).long()], dim=1)
    masks = torch.zeros(_OBJECTS, height, width, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.tolist()):
        mask[top:bottom, left:right] = 1
    return {
        "boxes": boxes.to(order.device, order.dtype),
        "labels": torch.randint(1, _CLASSES, (_OBJECTS,)).to(order.device),
        "masks": masks.to(order.device),
    }
