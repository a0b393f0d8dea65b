"""How often, and in how many rounds, the network stage of `check` names what was planted in a simulated fleet.

A group runs at the speed of its slowest node or link, times noise. Usage: locate_simulation.py [--seed N] [--runs N]
"""

import argparse
import random
import statistics
from dataclasses import dataclass, field

from benchhound.judge.network.locator import Trial, locate


@dataclass
class Fleet:
    size: int
    speeds: dict = field(default_factory=dict)  # by node, as (a,), or by link, as (a, b); 0 is cut off
    noise: float = 0.03
    hiccups: float = 0.0  # the share of trials that something else slows to a third

    @property
    def nodes(self):
        return [f"n{number:04}" for number in range(self.size)]

    def trial(self, group, rng):
        members = set(group)
        speed = min((speed for part, speed in self.speeds.items() if members.issuperset(part)), default=1)
        speed *= (1 if len(group) == 2 else 0.7) * (1 / 3 if rng.random() < self.hiccups else 1)
        return Trial(group, tuple(speed * rng.lognormvariate(0, self.noise) for _ in range(2)) if speed else ())


def search(fleet, rng, all_pairs=False):
    """The answer, and the rounds that it took."""
    nodes, trials, rounds = fleet.nodes, [], 0
    while (answer := locate(nodes, trials, all_pairs)).rounds:
        rounds += len(answer.rounds)
        trials += [fleet.trial(group, rng) for groups in answer.rounds for group in groups]
    return answer, rounds


def with_nodes(size, count, speed, rng, **rest):
    return Fleet(size, {(node,): speed for node in rng.sample(Fleet(size).nodes, count)}, **rest)


def with_link(size, among, speed, rng):
    return Fleet(size, {tuple(sorted(rng.sample(Fleet(size).nodes[:among], 2))): speed})


SCENES = {
    "5 of 1,024 at half speed": lambda rng: with_nodes(1024, 5, 0.5, rng),
    "5 of 1,024 at 75%": lambda rng: with_nodes(1024, 5, 0.75, rng),
    "5 of 1,024 cut off": lambda rng: with_nodes(1024, 5, 0, rng),
    "5 of 1,024 at half speed, 1% hiccups": lambda rng: with_nodes(1024, 5, 0.5, rng, hiccups=0.01),
    "1,024 healthy, 10% noise": lambda rng: Fleet(1024, noise=0.1),
    "a link within a group, of 1,024": lambda rng: with_link(1024, 32, 0.5, rng),
    "any link, of 64": lambda rng: with_link(64, 64, 0.5, rng),
    "the last 32 of 64 at half speed": lambda rng: Fleet(64, {(node,): 0.5 for node in Fleet(64).nodes[32:]}),
    "1 of 4 at half speed": lambda rng: with_nodes(4, 1, 0.5, rng),
    "any link, of 8": lambda rng: with_link(8, 8, 0.5, rng),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=1000)
    given = parser.parse_args()
    print("| Planted | Named exactly | Within 6 rounds | Rounds: median, most | Runs with a wrong blame |")
    for name, scene in SCENES.items():
        rng, exact, quick, wrong, counts = random.Random(f"{given.seed} {name}"), 0, 0, 0, []
        for _ in range(given.runs):
            fleet = scene(rng)
            answer, rounds = search(fleet, rng)
            named = {fault.nodes for fault in answer.faults}
            right = named == fleet.speeds.keys() and all(fault.kind != "ambiguous" for fault in answer.faults)
            exact, quick = exact + right, quick + (right and rounds <= 6)
            wrong += bool(named - fleet.speeds.keys())
            counts.append(rounds)
        shares = f"{exact / given.runs:.1%} | {quick / given.runs:.1%}"
        print(f"| {name} | {shares} | {statistics.median(counts):g}, {max(counts)} | {wrong} |", flush=True)


if __name__ == "__main__":
    main()
