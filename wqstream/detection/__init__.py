"""Online change detection: evidence, its calibration, and where and what changed."""

from wqstream.detection.change import Change
from wqstream.detection.detector import ChangeDetector

__all__ = ["Change", "ChangeDetector"]
