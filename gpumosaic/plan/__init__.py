"""The Plan: what a recipe decides, and what the renderers and the label code follow. These names serve recipes."""

from gpumosaic.plan.building import assemble, crops, tiles, tones
from gpumosaic.plan.geometry import invert_homography
from gpumosaic.plan.records import NO_SOURCE, BoxRule, Plan
from gpumosaic.plan.rules import PlanError

__all__ = ["NO_SOURCE", "BoxRule", "Plan", "PlanError", "assemble", "crops", "invert_homography", "tiles", "tones"]
