"""Naming the version of the user's code."""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def build_of(modules: Iterable[str]) -> str:
    """Returns a digest of these modules' packages, and of every imported file that is not part of a library."""
    packages = {name.partition(".")[0] for name in modules}
    roots = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), site.getusersitepackages()]
    libraries = tuple(os.path.join(root, "") for root in [*roots, *site.getsitepackages()])
    digest = hashlib.sha256()
    for name, module in sorted(sys.modules.copy().items()):
        # Asking a lazy module for an attribute could import it.
        with suppress(AttributeError, OSError):
            file = object.__getattribute__(module, "__file__")
            if file and (name.partition(".")[0] in packages or not file.startswith(libraries)):
                digest.update(hashlib.sha256(Path(file).read_bytes()).digest())
    return digest.hexdigest()[:12]
