"""Loops of plan, execute and judge."""
