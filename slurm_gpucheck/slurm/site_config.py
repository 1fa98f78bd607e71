"""The site's slurm.conf, as the controller runs with it."""

import re

_UNSET = ("(null)", "N/A", "NONE", "0 sec", "65534")


class SiteConfig:
    """Reads what `scontrol show config` prints. A key that is not set has no value."""

    def __init__(self, text: str = "") -> None:
        self._values: dict[str, list[str]] = {}
        for key, value in re.findall(r"^(\w+)(?:\[\d+\])?[ \t]*= (.*?)[ \t]*$", text, re.MULTILINE):
            if value and value not in _UNSET:
                self._values.setdefault(key, []).append(value)

    def values(self, key: str) -> list[str]:
        """From Slurm 24.05, a key such as Prolog can have several."""
        return self._values.get(key, [])

    def text(self, key: str) -> str:
        return ",".join(self.values(key))

    def number(self, key: str) -> int | None:
        """The first number in a value such as `30 sec` or `slurm(64030)`."""
        found = re.search(r"(?:^|\()(\d+)", self.text(key))
        return int(found[1]) if found else None

    def has(self, key: str, word: str) -> bool:
        """Whether a comma-separated setting holds the word, in any letter case."""
        return word.lower() in self.text(key).lower().split(",")

    def lacks(self, key: str, words: str) -> list[str]:
        return [word for word in words.split(",") if not self.has(key, word)]

    def line_with(self, key: str, words: str) -> str:
        """The slurm.conf line that adds words to a comma-separated setting."""
        return f"{key}={','.join([*self.values(key), *self.lacks(key, words)])}"

    def line_without(self, key: str, word: str) -> str:
        """The slurm.conf line that takes a word out of a comma-separated setting."""
        kept = [present for present in self.text(key).split(",") if present.lower() != word.lower()]
        return f"{key}={','.join(kept)}" if kept else f"delete the line {key}={word}"

    @property
    def release(self) -> tuple[int, ...]:
        """Such as (22, 5)."""
        return tuple(map(int, re.findall(r"\d+", self.text("SLURM_VERSION"))[:2]))
