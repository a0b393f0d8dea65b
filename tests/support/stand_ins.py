"""What would take hours or gigabytes to get: PyTorch's source, its releases, and a model on the hub.

Git, pip and the models are real. Each `torch` here only alters the installed one, and the later ones slow it down.
"""

import json

from support import packages
from support.repository import Repo

_SLOWER = """
import time, torch
linear = torch.nn.functional.linear
torch.nn.functional.linear = lambda *given: time.sleep(0.003) or linear(*given)
"""


def pytorch(path):
    """A history of two commits, tagged GOOD and BAD, that pip can build."""
    repo = Repo(path)
    project = {"version.txt": "2.4.0", **packages.project("torch", "2.4.0", "sitecustomize.py")}
    for tag, text in (("GOOD", ""), ("BAD", _SLOWER)):
        repo.git("tag", tag, repo.commit({**project, "sitecustomize.py": text}))
    return repo


def torch_releases(folder):
    for version, text in (("2.4.0", ""), ("2.6.0", _SLOWER), ("2.7.1", _SLOWER)):
        packages.wheel(folder, "torch", version, {"sitecustomize.py": text})


def hub_cache(folder, name, **config):
    """As if the model's config had been downloaded before."""
    model, revision = folder / f"models--{name.replace('/', '--')}", "0" * 40
    for path, text in (("refs/main", revision), (f"snapshots/{revision}/config.json", json.dumps(config))):
        (model / path).parent.mkdir(parents=True)
        (model / path).write_text(text)
