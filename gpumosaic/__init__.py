"""YOLO mosaic batches for object-detector training, decoded and rendered on the GPU."""
