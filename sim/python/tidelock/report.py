"""What a check found, and what it could not check."""

from dataclasses import dataclass, field
from typing import Any

_HEADINGS = {
    "unsupported": "not supported",
    "unanalysed": "not exact",
    "unwatched": "not watched",
    "eager": "not compiled",
    "unjudged": "not judged",
}


@dataclass
class Report:
    """It is filled in when its check ends."""

    #: Each finding, with the fields of `--json`.
    findings: list[dict[str, Any]] = field(default_factory=list)
    #: Why the run cannot be called clean, whatever the findings.
    unchecked: list[str] = field(default_factory=list)
    _launches: int = 0
    _is_truncated: bool = False
    _notes: dict[tuple[str, str, str], int] = field(default_factory=dict, repr=False)
    _text: str = field(default="", repr=False)
    _coloured: str = field(default="", repr=False)

    @property
    def errors(self) -> list[dict[str, Any]]:
        """The findings that are not just warnings."""
        return [finding for finding in self.findings if finding["severity"] == "error"]

    @property
    def is_clean(self) -> bool:
        """Whether it was checked, and has no error."""
        return not self.errors and not self.unchecked

    def __str__(self) -> str:
        return self._text + self._remarks()

    def _remarks(self) -> str:
        notes = [f"{_HEADINGS[topic]}: {subject}: {reason}\n" for topic, subject, reason in self._notes]
        return "".join(notes + [f"error: the run cannot be called clean: {gap}\n" for gap in self.unchecked])

    def _on(self, *topics: str) -> list[dict[str, Any]]:
        notes = self._notes.items()
        return [
            {"name": name, "reason": why, "count": count}
            for (topic, name, why), count in notes
            if topic in topics
        ]

    def _json(self, file: str, failure: str | None, exit_code: int) -> dict[str, Any]:
        """The fields of `tidelock exec --json`."""
        return {
            "file": file,
            "findings": self.findings,
            "truncated": self._is_truncated,
            "suppressed": 0,
            "failure": failure,
            "exit_code": exit_code,
            "signal": None,
            "processes": 1,
            "unsupported": [note["name"] for note in self._on("unsupported")],
            "unused_annotations": [],
            "refused": [],
            "launches": self._launches,
            "executed_launches": self._launches,
            "unexecuted": [],
            "unanalysed_launches": sum(note["count"] for note in self._on("unanalysed")),
            "unanalysed": self._on("unanalysed", "eager", "unjudged"),
            "unwatched": self._on("unwatched"),
            "threads_cut_short": 0,
            "unchecked": self.unchecked,
            "seed": 0,
            "runs": 1,
        }
