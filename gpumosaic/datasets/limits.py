"""How large the parts of a dataset may be. The limits of an image file are in `gpumosaic.images`."""

MAX_BOXES_PER_IMAGE = 100_000
MAX_CLASSES = 100_000
MAX_POINTS_PER_OBJECT = 100_000
MAX_KEYPOINTS = 1_000  # of one object
MAX_OVERHANG = 0.9  # how far a point may lie outside its image, as a share of that side
MAX_LABEL_BYTES = 32 << 20  # a YOLO label file or a VOC annotation
MAX_SETTINGS_BYTES = 4 << 20  # data.yaml, a .data file or a file of class names
MAX_LIST_BYTES = 2 << 30
MAX_JSON_BYTES = 8 << 30
