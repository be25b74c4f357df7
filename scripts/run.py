"""Run a command in this checkout's .venv, which is created or brought up to date first.

python3 scripts/run.py fctrain train recipe=quickstart run_dir=runs/quickstart
python3 scripts/run.py pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / "bin"
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"


def install() -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes()).hexdigest()
    stamp = VENV / "fctrain-installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing fctrain into {VENV}. This takes a few minutes, once.", file=sys.stderr)
    if not (BIN / "pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    pip = [str(BIN / "python"), "-m", "pip", "install", "--quiet", "-c", str(CONSTRAINTS), "-e", f"{ROOT}[dev]"]
    if subprocess.run(pip, stdout=sys.stderr, check=False).returncode:
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


def main(command: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (the system's Python runs this script)
        sys.exit("fctrain needs Python 3.11 or newer.")
    install()
    if command:
        os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
