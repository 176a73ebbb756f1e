"""What a run prints, kept in files that are named by the offset at which they begin."""

import codecs
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SEGMENT_BYTES = 32 * 2**20  # the last two are kept


@dataclass(frozen=True)
class Piece:
    """`size` bytes from `offset`, as text."""

    offset: int
    size: int
    text: str


class Output:
    """One process appends, and another reads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start = self._written = 0
        self._inside_line = False

    def append(self, data: bytes) -> None:
        # A full disk loses output, but must not end the run.
        with suppress(OSError):
            if self._written >= SEGMENT_BYTES:
                for old in self._starts()[:-1]:
                    self._segment(old).unlink()
                self._start, self._written = self._start + self._written, 0
            with self._segment(self._start).open("ab", buffering=0) as segment:
                self._written += segment.write(data)
        self._inside_line = not data.endswith(b"\n")

    def say(self, sentence: str) -> None:
        """A line of our own among the command's."""
        self.append(b"\n" * self._inside_line + f"[fairhours] {sentence}\n".encode(errors="replace"))

    def end(self) -> int:
        last = self._starts()[-1:]
        return last[0] + self._segment(last[0]).stat().st_size if last else 0

    def read(self, offset: int, limit: int, *, final: bool) -> Piece:
        """From `offset`, or the oldest byte still kept. Unless `final`, half a character waits."""
        starts = self._starts() or [0]
        offset = max(offset, starts[0])
        data = b""
        for start in starts:
            if start <= offset + len(data):
                with suppress(FileNotFoundError), self._segment(start).open("rb") as segment:
                    segment.seek(offset + len(data) - start)
                    data += segment.read(limit - len(data))
        text, size = codecs.utf_8_decode(data, "replace", final and len(data) < limit)
        return Piece(offset, size, text)

    def _starts(self) -> list[int]:
        return sorted(int(path.stem.removeprefix("output-")) for path in self._folder.glob("output-*.log"))

    def _segment(self, start: int) -> Path:
        return self._folder / f"output-{start:015}.log"
