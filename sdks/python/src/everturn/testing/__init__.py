"""Testing your own agents against a real `everturn dev`, with real crashes. pytest offers these as fixtures."""

from ._crashes import CrashPoint, CrashRun, CrashTest
from ._dev import Dev
from ._project import Project, wait_until
from ._worker import Worker, record_effect

__all__ = ["CrashPoint", "CrashRun", "CrashTest", "Dev", "Project", "Worker", "record_effect", "wait_until"]
