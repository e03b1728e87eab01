"""Recipes: random draws in, a Plan out."""

from gpumosaic.recipes.base import Recipe
from gpumosaic.recipes.darknet import Darknet
from gpumosaic.recipes.letterbox import Letterbox
from gpumosaic.recipes.yolo import Yolo

__all__ = ["Darknet", "Letterbox", "Recipe", "Yolo"]
