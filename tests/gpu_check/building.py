"""Builds the package and the probe of the driver, with what the machine has."""

import os
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rehearsal
from report import Section
from runner import HERE, Outcome, Runner

# What pip would call, so that pip itself is not needed.
_BUILD_WHEEL = (
    "import sys; from scikit_build_core.build import build_wheel;"
    "build_wheel(sys.argv[1], {'build-dir': sys.argv[2]})"
)


def probe_path(runner: Runner) -> Path:
    return runner.work / "probe/driver_costs"


def build(runner: Runner, section: Section) -> None:
    runner.variables.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    wheels, site = runner.work / "wheels", runner.work / "site"
    for folder in (wheels, site):
        shutil.rmtree(folder, ignore_errors=True)
    probe_path(runner).unlink(missing_ok=True)
    with ThreadPoolExecutor() as threads:
        probe = threads.submit(_build_probe, runner)
        package = runner.run(
            [sys.executable, "-c", _BUILD_WHEEL, wheels, runner.work / "wheel"], 180
        )
    section.check("the probe of the driver", probe.result())
    if section.check("the package", package):
        with zipfile.ZipFile(next(wheels.glob("*.whl"))) as wheel:
            wheel.extractall(site)
    inherited = filter(None, [runner.variables.get("PYTHONPATH")])
    runner.variables["PYTHONPATH"] = os.pathsep.join([str(site), *inherited])
    if runner.rehearsing:
        runner.variables |= rehearsal.build(runner.work / "rehearsal")


def _build_probe(runner: Runner) -> Outcome:
    folder = probe_path(runner).parent
    python = f"-DPython_EXECUTABLE={sys.executable}"
    configured = runner.run(["cmake", "-S", HERE, "-B", folder, python], 60)
    return configured if configured.failure else runner.run(["cmake", "--build", folder], 60)
