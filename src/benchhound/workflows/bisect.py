"""Builds and runs the commits that the search asks for."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from benchhound.builds.commits import CommitBuilds
from benchhound.builds.git import Commit, GitError, Repository
from benchhound.judge import halving
from benchhound.judge.culprit import Bisection, Culprit, Side
from benchhound.judge.signature import signature
from benchhound.node.wire import Job
from benchhound.plan import cases, workloads
from benchhound.record import Outcome, Record, Workload
from benchhound.report.progress import Progress
from benchhound.store.bisection import BUILDS, BisectionDirectory, Entry
from benchhound.workflows.session import Session


class CommitSearch:
    def __init__(
        self,
        repository: Repository,
        line: list[Commit],
        state: BisectionDirectory,
        sources: dict[str, bytes],
        build_timeout: float,
        progress: Progress,
    ) -> None:
        question = state.question
        self._line = line
        self._state = state
        self._build_timeout = build_timeout
        self._progress = progress
        self._builds = CommitBuilds(repository, question.python, state.path / BUILDS, question.build is None)
        self._session = Session(question.python, sources, state.path, progress)

    def run(self) -> Bisection:
        with closing(self._session):
            self._inventory = self._session.discover(self._state.question.workloads)
            while isinstance(step := halving.next_step(len(self._line), self._observations()), halving.Probe):
                self._probe(self._line[step.index])
        self._builds.discard_all()
        return self._result(step)

    def _observations(self) -> list[halving.Observation]:
        index = {commit.id: position for position, commit in enumerate(self._line)}
        return [
            halving.Observation(index[entry.commit], None if entry.problem else signature(entry.records))
            for entry in self._state.entries
            if entry.kind == "run" or entry.problem
        ]

    def _probe(self, commit: Commit) -> None:
        built = any(entry.commit == commit.id for entry in self._state.entries) and self._builds.exists(commit.id)
        if built:
            launch = self._builds.launch(commit.id)
            wanted = [replace(workload, launch=launch) for workload in self._state.question.workloads]
            entry = Entry(commit.id, "run", self._execute(commit, wanted))
            said = signature(entry.records) or "cannot be tested"
        else:
            entry = self._build(commit)
            said = f"cannot be built: {entry.problem}" if entry.problem else "built"
        self._state.add(entry)
        self._progress.say(f"{commit.id[:10]} {said}")

    def _build(self, commit: Commit) -> Entry:
        self._progress.status(f"building {commit.id[:10]}")
        try:
            self._builds.prepare(commit.id)
        except GitError as error:
            return Entry(commit.id, "build", problem=str(error))
        command = self._state.question.build
        if command is None:
            return Entry(commit.id, "build")
        build = workloads.shell(command, self._builds.launch(commit.id), "build", self._build_timeout)
        records = self._execute(commit, [build])
        return Entry(commit.id, "build", records, records[0].message)

    def _execute(self, commit: Commit, wanted: list[Workload]) -> list[Record]:
        self._progress.status(f"running {commit.id[:10]}")
        planned = cases.expand(wanted, self._session.node, self._inventory)
        prefix = f"/{len(self._state.entries):03}-{commit.id[:10]}-"
        jobs = [Job(replace(case, id=case.id.replace("/", prefix, 1)), wanted[case.workload]) for case in planned]
        records = list(self._session.run(jobs, quiet=True))
        if lost := [record for record in records if record.outcome is Outcome.LOST]:
            raise ConnectionError(lost[0].message.rstrip("."))  # the machine's trouble is not the commit's
        return records

    def _result(self, answer: halving.Answer) -> Bisection:
        culprits = []
        if answer.last_good is not None and answer.first_bad is not None:
            before, *candidates = map(self._side, self._line[answer.last_good : answer.first_bad + 1])
            culprits.append(Culprit(before, candidates[-1], candidates))
        kinds = [entry.kind for entry in self._state.entries]
        ends = self._side(self._line[0]), self._side(self._line[-1])
        return Bisection(answer.status, answer.reason, *ends, culprits, kinds.count("build"), kinds.count("run"))

    def _side(self, commit: Commit) -> Side:
        own = [entry for entry in self._state.entries if entry.commit == commit.id]
        last = own[-1] if own else Entry(commit.id, "build")
        return Side(commit.id, commit.subject, commit.author, commit.time, last.records, last.problem)
