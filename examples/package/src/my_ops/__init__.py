"""Ops that were compiled when the wheel was built."""

from pathlib import Path

import tvmop

huber = tvmop.load(Path(__file__).with_name("library")).huber
