"""`sb benchmark list-parameters`: what a config may put under `parameters`."""

from __future__ import annotations

from pprint import pformat

from benchhound.compat.superbench import names
from benchhound.compat.superbench.config.parameters import offered
from benchhound.plan.catalogue import Catalogue
from benchhound.report.listing import param_help


def parameters(pattern: str | None) -> str:
    catalogue, lines = Catalogue(), []
    for name in names.listed(pattern):
        spec = names.find(catalogue, name)
        params = sorted(offered(spec), key=lambda param: param.name)
        width = max(len(param.name) for param in params)
        lines += [f"=== {name} ===", "", spec.summary, "", "optional arguments:"]
        lines += [f"  --{param.name:{width}}  {param_help(param)}" for param in params]
        lines += ["", "default values:", pformat({param.name: param.default for param in params}), ""]
    return "\n".join(lines)
