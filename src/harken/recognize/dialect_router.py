"""Giving each passage to the expert for its dialect."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from harken.audio.chunks import Chunk
from harken.errors import ModelError
from harken.models.dialects import Dialects, describe, dialect_name
from harken.recognize.frame_listener import FrameListener
from harken.recognize.hearing import Stretch
from harken.recognize.passage import Delegating, Listener, Passage
from harken.recognize.whisper_listener import WhisperListener


class DialectRouter(Delegating):
    """`expert` loads one by its folder. What has no expert, or cannot be told, goes to the shared model."""

    def __init__(
        self, dialects: Dialects, shared: FrameListener | WhisperListener, expert: Callable[[str], Listener]
    ) -> None:
        self.dialects, self.shared, self._expert = dialects, shared, expert

    @property
    def first(self) -> Listener:
        return self.shared

    def hear(self, passages: Sequence[Passage]) -> None:
        names, unknown = self.dialects.names, list[Passage]()
        for passage in passages:
            if (given := dialect_name(passage.options.dialect)) in (None, "auto"):
                unknown.append(passage)
            elif given in names:
                passage.dialect = given
            else:
                known = ", ".join(names)
                passage.warnings.append(f"the shared model was used: {given!r} is none of its dialects, {known}")
        if unknown:
            clips = [Stretch.whole(0, Chunk.joined(passage.chunks)).samples() for passage in unknown]
            for passage, odds in zip(
                unknown, self.dialects.probabilities(describe(self.shared.model, clips)), strict=True
            ):
                passage.dialect = names[odds.argmax()] if odds.max() >= self.dialects.confidence else None
        shares = defaultdict[str | None, list[Passage]](list)
        for passage in passages:
            shares[self.dialects.experts.get(passage.dialect or "")].append(passage)
        for folder, share in shares.items():
            for passage in share if len(shares) > 1 else ():
                passage.earlier = ()  # Experts take turns, so none may wait for another's verdict on the language.
            try:
                (self._expert(folder) if folder else self.shared).hear(share)
            except ModelError as error:
                for passage in share:
                    passage.error = error
