"""Passive checks. They put no load on anything and only record readings, which `judge/health/` judges."""
