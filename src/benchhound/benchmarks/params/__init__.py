"""Parts of specs that benchmarks share. The controller imports these files, so none imports torch."""
