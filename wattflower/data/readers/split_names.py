"""Detects split names in file names, directory names, array keys and cell values."""

import re
from collections import defaultdict
from collections.abc import Iterable

#: The test split, or the validation split if another name denotes the test split.
_HELD_OUT = "held-out"
_WORDS = {
    "train": "train|training|trn",
    "extra": "extra",
    "validation": "dev|devel|development|val|vali|valid|validate|validation",
    "test": "test|testing|tst|t10k",
    _HELD_OUT: "eval|evaluation|h[eo]ld[-_ ]?out",
}
_LETTER = r"[^\W\d_]"
_CAMEL_CASE = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
#: A whole word, or a compound such as `trainset`, `TestData` or `xtest`, but not `contest`.
_SPLIT_WORD = re.compile(
    rf"(?:(?<!{_LETTER})|{_CAMEL_CASE})(?i:(?P<prefix>[xy]|data)?(?P<word>{'|'.join(_WORDS.values())})"
    r"(?:[-_ ]?(?:(?:data)?sets?|split))?"
    r"(?P<suffix>[xy]|data|features|files|images|imgs|labels|samples)?)"
    rf"(?:(?!{_LETTER})|{_CAMEL_CASE})"
)
#: These count only where two names differ in nothing else, as `iristrain` and `iristest` do.
_SPLIT_SUBSTRING = re.compile(
    r"(?P<train>train(?:ings?)?|(?<![a-z])tr(?![a-z]))"
    r"|(?P<test>test(?:ing)?|(?<![a-z])te(?![a-z]))"
    r"|(?P<validation>val(?:id(?:ation)?)?|(?<![a-z])va(?![a-z]))"
)


def detect_splits(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each name that denotes exactly one, given the other names."""
    splits = {}
    siblings: dict[str, dict[str, str]] = defaultdict(dict)
    for name in set(names):
        words = [match["word"].lower() for match in _SPLIT_WORD.finditer(name)]
        named = {split for split in _WORDS for word in words if re.fullmatch(_WORDS[split], word)}
        if len(named := named - {_HELD_OUT} or named) == 1:
            splits[name] = named.pop()
        if len(matches := list(_SPLIT_SUBSTRING.finditer(name.lower()))) == 1:
            template = re.sub(r"\d", "", _SPLIT_SUBSTRING.sub("/", name.lower()))
            siblings[template][name] = str(matches[0].lastgroup)
    for group in siblings.values():
        if is_partition(group.values()):
            splits = group | splits
    used = set(splits.values())
    unused = next((split for split in ("test", "validation") if split not in used), None)
    resolved = {name: unused if split == _HELD_OUT else split for name, split in splits.items()}
    return {name: split for name, split in resolved.items() if split}


def is_partition(splits: Iterable[str | None]) -> bool:
    """Return whether `splits` includes the training split and a held-out split."""
    distinct = set(splits)
    return "train" in distinct and not distinct.isdisjoint(("validation", "test"))


def is_split_name(name: str) -> bool:
    """Return True for `TestData` and `train_01`, and False for `test_tube`."""
    return bool(_SPLIT_WORD.search(name)) and not re.search(_LETTER, _SPLIT_WORD.sub("", name))


def remove_split(name: str) -> str:
    """Return `x` for `X_test`, `testX` or `test_set_x`."""
    remainder, count = _SPLIT_WORD.subn(r"-\g<prefix>-\g<suffix>-", name)
    remainder = remainder if count else _SPLIT_SUBSTRING.sub("-", name.lower())
    return "-".join(re.findall(r"[^-_ ]+", remainder.lower()))
