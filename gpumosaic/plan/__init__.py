"""The Plan: what a recipe decides, and what the renderers and the label code follow."""
