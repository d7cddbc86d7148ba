"""Makes a virtual environment that borrows the packages of the Python that runs this, without the network.

Usage: python -B borrow.py ENVIRONMENT WHEELS. What that Python lacks is installed from the folder of wheels. Nothing is
written to that Python's own folders, not even bytecode.
"""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

try:
    from pip._vendor.packaging.requirements import Requirement
except ImportError:
    sys.exit(f"error: {sys.executable} has no pip, which installs brainc beside its packages")

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ["pytest", "pytest-xdist", "setuptools>=77"]


def make(environment: Path) -> None:
    """`system_site_packages` would pass over the packages of a Python that is itself a virtual environment's."""
    venv.create(environment, symlinks=True)
    borrowed = [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
    lines = [f"import sys; sys.pycache_prefix = sys.pycache_prefix or {str(environment / 'bytecode')!r}"]
    lines += [f"import site; site.addsitedir({folder!r})" for folder in borrowed]
    own = sysconfig.get_path("purelib", "venv", {"base": str(environment)})
    Path(own, "borrowed.pth").write_text("\n".join(lines) + "\n")


def install(environment: Path, *arguments: str) -> str:
    """Gives pip's complaint, if it has one."""
    command = [environment / "bin" / "python", "-m", "pip", "--isolated", "install", "--no-index", "--no-compile"]
    variables = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([*command, *arguments], env=variables, capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else ""


def present(requirement: Requirement) -> str | None:
    try:
        return metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        return None


def main(environment: Path, wheels: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed, missing = [*project["dependencies"], *TOOLS], []
    make(environment)
    for text in dict.fromkeys([*needed, *project["optional-dependencies"]["test"]]):
        requirement = Requirement(text)
        version, wanted = present(requirement), f"{requirement.name}{requirement.specifier}"
        applies = not requirement.marker or requirement.marker.evaluate()
        if not applies or (version and requirement.specifier.contains(version, prereleases=True)):
            continue
        if wheels.is_dir() and not install(environment, "--find-links", str(wheels), wanted):
            print(f"{wanted} is installed from {wheels}")
        elif version:
            print(f"warning: {requirement.name} {version} is used, because {wheels} does not supply {wanted}")
        elif text in needed:
            missing.append(wanted)
        else:
            print(f"{requirement.name} is missing, so the tests that need it are skipped")
    if missing:
        sys.exit(
            f"error: {sys.executable} lacks packages that {wheels} does not supply, with all that they need\n"
            f"help: on a machine with a network, run `pip download -d wheels {' '.join(map(repr, missing))}`, "
            "and name that folder in BRAINC_WHEELS"
        )
    if complaint := install(environment, "--no-deps", "--no-build-isolation", "--editable", str(ROOT)):
        sys.exit(f"{complaint}\nerror: pip cannot install brainc in {environment}")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
