"""`Text`: validated text by role, before windowing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from numbers import Integral
from unicodedata import normalize

import numpy as np

from wattflower.data.label_encoding import encode_labels
from wattflower.errors import InputError

#: The window length of LEAF (Caldas et al. 2018).
DEFAULT_WINDOW = 80
_MAX_LENGTH = 10**9
#: The end of one text does not match this many leading characters of another by chance.
_MIN_SIGNIFICANT_OVERLAP = 20
_MAX_OVERLAP = 1000
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Text:
    """The result of a data function for next-character prediction. Each role is a writer."""

    roles: Mapping[str, str | Sequence[str]]
    """Each role's text, or its speeches, which are joined with newlines."""
    window: int = DEFAULT_WINDOW
    """The number of characters in a sample. Its label is the next character.

    In `causal-lm`, this and `stride` count tokens.
    """
    stride: int | None = None
    """The offset between consecutive windows. By default 1, or `window` in `causal-lm`."""
    least_characters: int = 0
    """Shorter roles are skipped, as are roles too short for one sample."""
    own_splits: Mapping[str, "Text"] = field(default_factory=dict)
    """The predefined `validation` and `test` splits. They use this `window` and `stride`."""
    texts: Mapping[str, str] = field(init=False)
    """Each role's normalized text, in natural sort order of the roles."""

    def __post_init__(self) -> None:
        if not isinstance(self.roles, Mapping) or not self.roles:
            raise InputError("text needs one or more roles, as in {role: [speech, ...]}.")
        for name, minimum in ("window", 1), ("stride", 1), ("least_characters", 0):
            if (value := getattr(self, name)) is None and name == "stride":
                continue
            if not isinstance(value, Integral) or not minimum <= int(value) <= _MAX_LENGTH:
                bounds = f"from {minimum} to {_MAX_LENGTH:,}"
                raise InputError(f"Text.{name} must be an integer {bounds}, not {value!r}.")
        names, indices = encode_labels(np.array(list(self.roles), str))
        speeches: list[list[str]] = [[] for _ in names]
        for index, (role, content) in zip(indices, self.roles.items(), strict=True):
            speeches[index] += _validate_speeches(role, content)
        texts = (normalize("NFC", re.sub(r"\r\n?", "\n", "\n".join(lines))) for lines in speeches)
        object.__setattr__(self, "texts", dict(zip(names, texts, strict=True)))

    @property
    def alphabet(self) -> tuple[str, ...]:
        """The characters of all splits, in code point order."""
        splits = (self, *self.own_splits.values())
        return tuple(sorted(set().union(*(text for s in splits for text in s.texts.values()))))

    def with_splits(self, splits: Mapping[str, "Text"]) -> "Text":
        """Return a copy that has the `validation` and `test` entries of `splits`."""
        held_out = {name: splits[name] for name in ("validation", "test") if name in splits}
        return replace(self, own_splits={**self.own_splits, **held_out})

    def get_disjoint_texts(self) -> dict[str, dict[str, str]]:
        """Return the texts by split. An overlap between splits is removed from the held-out one."""
        splits = {"train": self, **self.own_splits}
        texts = {name: dict(split.texts) for name, split in splits.items()}
        for first, second in permutations(splits, 2):
            for role in texts[first].keys() & texts[second].keys():
                if overlap := _measure_overlap(texts[first][role], texts[second][role]):
                    if second == "train":
                        texts[first][role] = texts[first][role][:-overlap]
                    else:
                        texts[second][role] = texts[second][role][overlap:]
        return texts

    @staticmethod
    def join(files: Mapping[str, "Text"]) -> "Text":
        """Concatenate the texts of `files`. A role's windows may continue in the next file."""
        texts: dict[str, str] = {}
        for file in files.values():
            for role, text in file.texts.items():
                if role not in texts:
                    texts[role] = text
                elif (overlap := _measure_overlap(texts[role], text)) >= _MIN_SIGNIFICANT_OVERLAP:
                    texts[role] += text[overlap:]
                else:
                    texts[role] += "\n" + text
        return replace(next(iter(files.values())), roles=texts)


def _validate_speeches(role: str, content: str | Sequence[str]) -> list[str]:
    speeches = []
    for speech in content if isinstance(content, list | tuple) else [content]:
        if not isinstance(speech, str):
            raise InputError(f"the role {role!r} has the speech {speech!r:.40}, not a string.")
        # JSON can encode a lone surrogate, as in a truncated emoji, but a model file cannot.
        if match := _SURROGATE.search(speech):
            raise InputError(f"the role {role!r} has the lone surrogate {match[0]!r}. Remove it.")
        speeches.append(speech)
    return speeches


def _measure_overlap(first: str, second: str) -> int:
    """Return the length of the longest suffix of `first` that is a prefix of `second`."""
    max_length = min(len(first), len(second), _MAX_OVERLAP)
    return next(length for length in range(max_length, -1, -1) if first.endswith(second[:length]))
