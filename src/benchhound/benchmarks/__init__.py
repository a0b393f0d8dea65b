"""The built-in benchmarks. Only a worker imports the modules that import torch."""
