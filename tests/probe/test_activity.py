import subprocess
import sys
import time

import pytest

from benchhound.probe import activity


@pytest.mark.parametrize(
    ("file", "function", "pause"),
    [
        ("torch/_dynamo/convert_frame.py", "_compile", "compiling"),
        ("torch/serialization.py", "_save", "saving or loading"),
        ("transformers/trainer.py", "_save_checkpoint", "saving or loading"),
        ("train.py", "run_validation", "evaluating"),
        ("train.py", "train", ""),
        ("train.py", "train_and_evaluate", ""),
        ("torch/_dynamo/eval_frame.py", "compile_wrapper", ""),
        ("torch/utils/checkpoint.py", "checkpoint", ""),
        ("torch/autograd/function.py", "save_for_backward", ""),
        ("/scratch/eval/save.py", "retrieval", ""),
    ],
)
def test_a_pause_is_known_by_its_frames(file, function, pause):
    assert activity.pause_in([("threading.py", 1, "wait"), (file, 1, function)]) == pause


@pytest.mark.parametrize(
    ("file", "function", "pause"),
    [
        ("megatron/random.py", "checkpoint", ""),
        ("rpn.py", "generate_anchors", ""),
        ("convert_frame.py", "f", "compiling"),
    ],
)
def test_names_within_a_model_are_no_pause(file, function, pause):
    assert activity.pause_in([(file, 1, function), ("/torch/nn/modules/module.py", 9, "_call_impl")]) == pause


@pytest.mark.parametrize(("function", "cpu", "is_busy"), [("score", 9, True), ("match", 9, False), ("score", 0, False)])
def test_a_rank_that_works_through_python_is_busy_and_one_that_spins_or_polls_is_not(function, cpu, is_busy):
    motion = activity.Motion()
    motion.is_moving([("metrics.py", 1, "match")], False)
    motion._counts = time.process_time() - cpu, 0, time.monotonic() - 10
    motion.is_moving([("metrics.py", 2, function)], False)
    assert motion.is_busy == is_busy


def test_a_call_between_two_heartbeats_shows_that_a_rank_is_busy():
    motion, usual, seen = activity.Motion(), [("metrics.py", 1, "score")], []
    motion.is_moving(usual, False)
    for between in ("tokenize", "score"):
        motion.glance([("metrics.py", 2, between)])
        motion._counts = time.process_time() - 10, 0, time.monotonic() - 10
        motion.is_moving(usual, False)
        seen.append(motion.is_busy)
    assert seen == [True, False]


def test_a_model_that_runs_is_progress_and_a_loop_that_spins_in_it_is_not():
    def frames(layer_line, spin_line):
        return [
            ("model.py", spin_line, "forward"),
            ("/torch/nn/modules/module.py", 9, "_call_impl"),
            ("train.py", layer_line, "f"),
        ]

    motion = activity.Motion()
    motion.is_moving(frames(1, 1), True)
    motion._counts = 0, activity._bytes() + 10**6, 0
    assert not motion.is_moving(frames(1, 2), True)
    assert motion.is_moving(frames(2, 2), True)


# The collector runs at almost every allocation, and lets the other thread leave the frames that are being read.
READS_A_BUSY_THREAD = """
import gc, sys, threading, time
from benchhound.probe import activity

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0)

def work():
    while True:
        descend(500)

(thread := threading.Thread(target=work, daemon=True)).start()
sys.setswitchinterval(1e-5)
gc.callbacks.append(lambda *_: time.sleep(0))
gc.set_threshold(1)
for switch, is_on in ((gc.enable, True), (gc.disable, False)):
    switch()
    assert max(len(activity.stack(thread.ident)) for _ in range(30)) > 1 and gc.isenabled() == is_on
"""


@pytest.mark.slow
def test_reading_a_stack_neither_crashes_the_job_nor_switches_its_collector():
    subprocess.run([sys.executable, "-c", READS_A_BUSY_THREAD], check=True, timeout=120)
