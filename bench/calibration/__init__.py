"""The calibration suite: `python -m bench.calibration`."""
