"""Writing a finished 8-bit picture in the batch's dtype and layout."""

import cv2
import numpy as np

from gpumosaic.plan.output import OutputFormat


class Store:
    def __init__(self, output: OutputFormat) -> None:
        self._output = output
        levels = np.arange(256, dtype=np.float32)[:, None]
        values = (levels * np.array(output.scale, np.float32) + np.array(output.bias, np.float32)).astype(output.dtype)
        self._table = values.view(np.uint16) if output.dtype == "float16" else values  # (256, channels)
        self._alike = bool((values == values[:, :1]).all())

    def __call__(self, picture: np.ndarray, out: np.ndarray) -> None:
        """`picture` is (h, w, 3); `out` is one image of the batch."""
        output, (height, width, _) = self._output, picture.shape
        if output.channels == 1:
            self._convert(cv2.extractChannel(picture, 0), 0, out.reshape(height, width))
        elif output.layout == "nchw" and output.dtype == "uint8":
            cv2.split(picture, list(out))
        elif output.layout == "nchw":
            for channel, plane in enumerate(cv2.split(picture)):
                self._convert(plane, channel, out[channel])
        elif self._alike:
            self._convert(picture, 0, out)
        else:
            cv2.LUT(picture, self._table[None], dst=out.view(self._table.dtype))

    def _convert(self, levels: np.ndarray, channel: int, out: np.ndarray) -> None:
        output = self._output
        if output.dtype == "uint8":
            out[:] = levels
        elif output.dtype == "float32":
            # The one call that converts and scales in a single vectorised pass; three times as fast as the table.
            cv2.addWeighted(levels, output.scale[channel], levels, 0, output.bias[channel], dst=out, dtype=cv2.CV_32F)
        else:
            cv2.LUT(levels, np.ascontiguousarray(self._table[:, channel]), dst=out.view(np.uint16))
