"""What `symtile bench` runs. docs/performance.md has the method and the figures."""

import importlib
import importlib.util

from symtile.benchmarks.counts import Count, CountingReport
from symtile.benchmarks.report import Report, SkippedError
from symtile.errors import UsageError
from symtile.launch import default_target

# The module of each suite, whose `measure(quick)` yields its rows or counts.
_GPU_SUITES = {
    "moe": "moe_gpu",
    "transfer": "transfer",
    "signal": "signal",
    "launch": "launch",
    "gemm": "gemm_gpu",
    "fused": "fused_gpu",
    "gemm-isa": "gemm_isa",
}
_CPU_SUITES = {"moe": "moe_cpu", "transfer": "transfer", "gemm": "gemm_cpu", "gemm-isa": "gemm_isa"}


def run(names: list[str], quick: bool) -> Report:
    for name in names:
        if name not in _GPU_SUITES:
            raise UsageError(f"there is no suite {name!r}; there are {', '.join(_GPU_SUITES)}")
    if importlib.util.find_spec("torch") is None:
        raise UsageError("the baselines need PyTorch: pip install torch")
    from symtile.benchmarks.timing import device_name

    target = default_target()
    suites = _CPU_SUITES if target.startswith("cpu") else _GPU_SUITES
    report = CountingReport(target, device_name(target), quick)
    for name in names or suites:
        try:
            if name not in suites:
                raise SkippedError("it needs a GPU")
            module = importlib.import_module(f"symtile.benchmarks.{suites[name]}")
            for result in module.measure(quick):
                (report.counts if isinstance(result, Count) else report.rows).append(result)
        except SkippedError as reason:
            report.skipped[name] = str(reason)
    return report
