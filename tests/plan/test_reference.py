import runpy

from support.cli import ROOT, skip_or_fail

from benchhound.plan.catalogue import built_in


def test_the_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    if generator["page"]() != generator["PAGE"].read_text(encoding="utf-8"):
        skip_or_fail("docs/benchmarks.md is behind the specs: run python docs/make_reference.py")


def test_each_hardware_benchmark_says_how_it_checks_its_result():
    if silent := [spec.name for spec in built_in() if spec.engine and not spec.verified]:
        skip_or_fail(f"give `verified=` in the spec of {', '.join(silent)}")
