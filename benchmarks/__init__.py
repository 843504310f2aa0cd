"""Measurements. Each module runs with `python -m benchmarks.NAME`; see docs/performance.md."""
