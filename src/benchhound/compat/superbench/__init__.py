"""SuperBench 0.12: its configs, commands, output tree and analysis files."""
