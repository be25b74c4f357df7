"""Time `fctrain data check` on many rows, and report its peak memory.

    python scripts/audit_benchmark.py SAMPLE 1 10000 100000

The sample's rows are repeated, each with a request and tools that no other has, so that no cache helps. The audit's
warnings go to /dev/null. The rows are written to a temporary file first, which takes about 2 GB for a million.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.chat.wire import row_dict
from fctrain.data.rows import Row, read_rows

MARK = "@@number@@"


def templates(sample: str) -> list[str]:
    lines = []
    for found in read_rows(sample):
        if isinstance(found, Row) and isinstance(found.item, Conversation):
            row = row_dict(found.item)
            row["messages"][0]["content"] += f" {MARK}"
            for tool in row["tools"]:
                tool["function"]["description"] = f"{tool['function'].get('description')} {MARK}"
            lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    return lines


def measure(lines: list[str], count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.jsonl"
        with path.open("w", encoding="utf-8") as file:
            file.writelines(line.replace(MARK, str(number)) for number, line in enumerate(islice(cycle(lines), count)))
        started = time.perf_counter()
        command = [sys.executable, "-m", "fctrain", "data", "check", str(path), "--json"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds = time.perf_counter() - started
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            sys.exit("The audit failed.")
        return (
            f"{count} rows, {path.stat().st_size / 1e6:.0f} MB: {seconds:.2f} s, peak {usage.ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sample_lines = templates(sys.argv[1])
    for rows in sys.argv[2:]:
        print(measure(sample_lines, int(rows)), flush=True)
