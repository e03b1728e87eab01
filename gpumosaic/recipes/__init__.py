"""Recipes: random draws in, a Plan out."""

from gpumosaic.recipes.base import Recipe
from gpumosaic.recipes.darknet.recipe import Darknet
from gpumosaic.recipes.detr.recipe import Detr
from gpumosaic.recipes.evaluation import Letterbox, Stretch
from gpumosaic.recipes.yolo.recipe import Yolo

__all__ = ["Darknet", "Detr", "Letterbox", "Recipe", "Stretch", "Yolo"]
