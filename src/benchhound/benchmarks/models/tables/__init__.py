"""The models as data. Nothing here imports torch."""
