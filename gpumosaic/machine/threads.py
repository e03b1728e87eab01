"""Worker threads for OpenCV calls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import cv2

THREAD_PREFIX = "gpumosaic"


class Workers(ThreadPoolExecutor):
    """While any of these is open, OpenCV's own threads are off: they would only fight with ours for the cores."""

    _lock: ClassVar = threading.RLock()
    _open: ClassVar[int] = 0
    _opencv_threads: ClassVar[int] = 0

    def __init__(self, count: int) -> None:
        super().__init__(count, f"{THREAD_PREFIX}-worker")
        with Workers._lock:
            if not Workers._open:
                Workers._opencv_threads = cv2.getNumThreads()
                cv2.setNumThreads(1)
            Workers._open += 1

    def close(self) -> None:
        self.shutdown(cancel_futures=True)
        with Workers._lock:
            Workers._open -= 1
            if not Workers._open:
                cv2.setNumThreads(Workers._opencv_threads)
