"""Image files as OpenCV shows them."""
