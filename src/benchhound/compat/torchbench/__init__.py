"""TorchBench's scripts, files and names, over benchhound's own runner, judge and search."""
