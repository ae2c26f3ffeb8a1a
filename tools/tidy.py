"""Runs clang-tidy on every C++ translation unit, skipping those that have passed as they are.

A pass is remembered under a hash of the configuration, the flags, the source and the project
headers that it includes. The checkout's location is left out, so clones share their passes.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSES = platformdirs.user_cache_path("symtile-tidy")
TIDY = "clang-tidy-22"
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)

# Custom commands build the device library, so CMake records no flags for it.
DEVICE_SOURCE = ROOT / "runtime/device/Library.cpp"
DEVICE_FLAGS = ["-std=c++20", "-ffreestanding", "-nogpulib", "-Wall", "-Wextra", f"-I{ROOT}"]
DEVICE_TARGETS = [
    [],
    ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942"],
    ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx1201"],
    ["--target=nvptx64-nvidia-cuda", "-march=sm_90a"],
]


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: list[str]

    def project_files(self) -> list[Path]:
        folders = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        folders.append(BUILD)
        # A precompiled header is named in the flags and not in the source.
        files = [self.source, *(Path(flag) for flag in self.flags if flag.endswith(".hxx"))]
        for file in files:
            for name in INCLUDE.findall(file.read_text()):
                for folder in (file.parent, *folders):
                    path = (folder / name).resolve()
                    if path.is_relative_to(ROOT) and path.is_file() and path not in files:
                        files.append(path)
        return files

    def digest(self, version: str) -> str:
        files = [ROOT / ".clang-tidy", *self.project_files()]
        text = json.dumps([version, self.flags, [file.read_text() for file in files]])
        return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()

    def check(self, version: str) -> bool:
        marker = PASSES / self.digest(version)
        if marker.exists():
            return True
        start = time.monotonic()
        command = [TIDY, "--quiet", str(self.source), "--", *self.flags]
        result = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
        print(f"{self.source.relative_to(ROOT)} ({time.monotonic() - start:.0f} s)", flush=True)
        if result.returncode != 0:
            print(result.stdout, result.stderr, sep="", flush=True)
            return False
        marker.touch()
        return True


def units() -> Iterator[Unit]:
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.is_relative_to(ROOT) and not source.is_relative_to(BUILD):
            words = shlex.split(entry["command"])
            yield Unit(source, words[1 : words.index("-o")])
    for target in DEVICE_TARGETS:
        yield Unit(DEVICE_SOURCE, DEVICE_FLAGS + target)


def main() -> int:
    """Checks the sources whose paths contain any of the arguments, or all of them."""
    parts = sys.argv[1:] or [""]
    chosen = [unit for unit in units() if any(part in str(unit.source) for part in parts)]
    if not chosen:
        sys.exit(f"no source matches {' or '.join(parts)}")
    version = subprocess.check_output([TIDY, "--version"], text=True).splitlines()[0]
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(lambda unit: unit.check(version), chosen))
    print(f"{passed} of {len(chosen)} translation units are clean")
    return int(passed != len(chosen))


if __name__ == "__main__":
    sys.exit(main())
