"""The recipe of RT-DETR and D-FINE."""
