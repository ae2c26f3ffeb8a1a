"""Results that are counted and not timed."""

from dataclasses import dataclass, field

from symtile.benchmarks.report import Report


@dataclass(frozen=True)
class Count:
    name: str
    value: float
    baseline: str
    baseline_value: float
    met: bool
    """Whether it reaches its goal."""


@dataclass
class CountingReport(Report):
    counts: list[Count] = field(default_factory=list)

    def as_text(self) -> str:
        lines = [super().as_text()] if self.rows or self.skipped or not self.counts else []
        width = max((len(count.name) for count in self.counts), default=0)
        for count in self.counts:
            theirs = f"{count.baseline} {count.baseline_value:5.3g}"
            goal = "met" if count.met else "MISSED"
            lines.append(f"{count.name:{width}}  {count.value:5.3g}  {theirs}  {goal}")
        return "\n".join(lines)
