"""Shows pictures on the screen, or writes them to a video. Each is [height, width, 3] bytes."""

import os
import time
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.errors import ConfigError
from apex_zmq.imports import require


class Viewer:
    def __init__(self, title: str) -> None:
        require("video", "--render", "pygame")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame

        self._pygame: Any = pygame
        self._screen: Any = None
        self._shown_at = 0.0
        self.is_open = True
        pygame.display.init()
        unseen = pygame.display.get_driver() in ("dummy", "offscreen")
        if unseen and "SDL_VIDEODRIVER" not in os.environ:
            raise ConfigError("--render: there is no display here; evaluate --video needs none")
        pygame.display.set_caption(title)

    def show(self, picture: np.ndarray, fps: float | None = None) -> None:
        """Shows a picture. With `fps`, it first waits long enough to keep to that frame rate."""
        pygame = self._pygame
        if not self.is_open:
            return
        time.sleep(max(0, self._shown_at + 1 / fps - time.monotonic()) if fps else 0)
        self._shown_at = time.monotonic()
        surface = pygame.surfarray.make_surface(enlarged(picture, 400).swapaxes(0, 1))
        self._screen = self._screen or pygame.display.set_mode(surface.get_size())
        self._screen.blit(surface, (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        self.is_open = False
        self._pygame.display.quit()


class Video:
    def __init__(self, path: Path, file: Any, fps: float) -> None:
        """Starts a video in the open `file`, in the format that the extension of `path` names."""
        import av

        if path.suffix.lower() not in _FORMATS:
            raise ConfigError(f"--video {path}: must end in {', '.join(_FORMATS)}")
        container, codec, self._pixels = _FORMATS[path.suffix.lower()]
        self._container: Any = av.open(file, "w", container)
        self._stream = self._container.add_stream(codec, Fraction(fps).limit_denominator(1000))
        self._frame, self._frames = av.VideoFrame, 0

    def show(self, picture: np.ndarray) -> None:
        picture = enlarged(picture, 200)
        if not self._frames:
            height, width = (side + side % 2 for side in picture.shape[:2])  # as H.264 needs
            self._stream.height, self._stream.width = height, width
            self._stream.pix_fmt = self._pixels
        self._frames += 1
        frame = self._frame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._frames:
            self._container.mux(self._stream.encode())
        self._container.close()


_FORMATS = {
    ".mp4": ("mp4", "h264", "yuv420p"),
    ".webm": ("webm", "libvpx-vp9", "yuv420p"),
    ".gif": ("gif", "gif", "rgb8"),
}


def enlarged(picture: np.ndarray, least_side: int) -> np.ndarray:
    """Enlarges a picture by a whole factor, so that pixels stay sharp."""
    factor = -(-least_side // max(picture.shape[:2]))
    return picture.repeat(factor, axis=0).repeat(factor, axis=1)
