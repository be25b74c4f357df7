"""The parts of scripts/benchmark.py, which times fctrain's trainers against TRL's. docs/speed.md has the method."""
