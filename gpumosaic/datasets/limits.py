"""How large the parts of a dataset may be. The limits of an image file are in `gpumosaic.images`."""

MAX_BOXES_PER_IMAGE = 100_000
MAX_CLASSES = 100_000
MAX_LABEL_BYTES = 32 << 20  # a YOLO label file or a VOC annotation
MAX_SETTINGS_BYTES = 4 << 20  # data.yaml, a .data file or a file of class names
MAX_LIST_BYTES = 2 << 30
MAX_JSON_BYTES = 8 << 30
