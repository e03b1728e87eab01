"""The recipe of today's YOLO training."""
