"""A coordinator that moves only when told, on real git, Redis and store. Its workers answer from a script."""

import contextlib
import queue
import re
from dataclasses import replace

from farm.config.farm_file import FarmConfig, LibraryConfig
from farm.queue.broker import Broker, JobPublisher
from farm.runs.branch_watcher import BranchWatcher
from farm.runs.coordinator import Coordinator
from farm.runs.dispatcher import Dispatcher
from farm.runs.follow_up import FollowUp
from farm.runs.intake import Intake
from farm.runs.run_status import final_report
from farm.runs.scheduler import Scheduler
from results.model.cases import Cause, Outcome
from results.model.compiling import CompiledKernel
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.runs import Source
from results.model.submissions import Submission
from results.model.tasks import Claim, Ending
from results.model.workers import Heartbeat
from tests.farm_state import FarmState
from tests.records import CARD, case, results, tries

OPS = ("double", "negate")


class SteppedFarm:
    def __init__(self, database, redis_url, library, *, watch=None, **settings):
        self.library = library
        watched = LibraryConfig(name="mylib", repository=str(library.path), **watch or {})
        self.config = FarmConfig(libraries={"mylib": watched}, **{"job_seconds": 1000} | settings)
        self.broker = Broker(url=redis_url)
        self.publisher = JobPublisher(self.broker)
        self.heartbeats = {}
        self.done = []  # Each job as it was leased, with its run.
        self.leases = []
        self._database = database
        self.restart()

    def restart(self):
        farm = self.farm = FarmState(self.config, self._database)
        self.coordinator = Coordinator(self._database, self.config)
        self.dispatcher = Dispatcher(self.coordinator, farm.roster, self.publisher)
        self.intake = Intake(self.config, farm.libraries, farm.submissions, farm.roster, self.coordinator)
        self.scheduler = Scheduler(self.config, self.coordinator, farm.roster, self.intake)
        self.follow_up = FollowUp(self._database, farm.libraries, farm.submissions, farm.roster)
        self.watcher = BranchWatcher(farm.libraries["mylib"], farm.submissions)
        self.intake.resume_runs()

    def join(self, name, device="nvidia", **facts):
        self.heartbeats[name] = Heartbeat(
            **{"worker": name, "device": device, "vendor": device, "environment": CARD} | facts
        )
        self.farm.roster.hear(self.heartbeats[name])

    def poll(self):
        self.farm.pushed.set()
        self.watcher.watch()

    def submit(self, head, source=Source.MANUAL, **more):
        self.farm.mirror.fetch()
        return self.farm.submissions.add(Submission(library="mylib", source=source, head=head, **{"ops": "all"} | more))

    def step(self):
        for heartbeat in self.heartbeats.values():
            self.farm.roster.hear(heartbeat)
        self.follow_up.submit_due()
        for _ in self.farm.submissions.unfinished():
            self.intake.start_next()
        self.farm.roster.sync()
        self.scheduler.watch_workers()
        self.scheduler.advance()
        while self.dispatcher.send():
            pass

    def fetch(self, name):
        """The job that Redis gives this worker next."""
        heartbeat = self.heartbeats[name]
        names = [
            self.broker.queue(heartbeat.device, forks=forks, environment=environment)
            for forks in {False, heartbeat.isolated}
            for environment in (None, heartbeat.environment)
        ]
        names.append(self.broker.toolchains_queue(heartbeat.device, heartbeat.all_environments))
        with self.broker.app() as app, app.connection_for_read() as connection:
            for own in names:
                with contextlib.suppress(queue.Empty), connection.SimpleQueue(own, no_ack=True) as messages:
                    return self.coordinator.jobs.get(messages.get_nowait().payload[0][0])

    def take(self, name):
        """Leases this worker's next job. Gives None if there was no message, and else a function that ends the job."""
        if not (job := self.fetch(name)):
            return None
        own = self.heartbeats[name]
        claim = Claim(worker=name, probe="p", environment=own.environment, toolchains=tuple(own.toolchains.values()))
        lease = self.dispatcher.lease(job, claim)
        if not lease:
            return lambda fault=None: None
        run = self.coordinator.active()[job.run].run
        self.done.append((job, run))
        self.leases.append(lease)

        def end(fault=None):
            if not (fault := fault or self.fault(job, run)) and job.run in self.coordinator.active():
                self.coordinator.leases.record(job.id, lease.attempt, 0, self.answer(job, run))
            self.coordinator.end(job.id, lease.attempt, Ending(fault=fault))

        return end

    def work(self, name):
        """False if there was no message."""
        if end := self.take(name):
            end()
        return bool(end)

    def fault(self, job, run):
        """Why this job cannot be done. Tests replace it."""

    def settle(self, *names):
        """Until these workers, by default all, have nothing left to do."""
        idle_steps = 0
        while idle_steps < 3:
            self.step()
            idle_steps = 0 if [name for name in names or self.heartbeats if self.work(name)] else idle_steps + 1

    def read(self, commit, file):
        return (self.farm.mirror.repository.read(commit.tree, file) or b"").decode()

    def read_checkout(self, job, file):
        repository, files = self.coordinator.source(job.id)
        entry = (files if isinstance(files, dict) else repository.files(files)).get(file)
        return repository.blobs([entry.blob])[entry.blob].decode() if entry else ""

    def answer(self, job, run):
        """An op's test fails where its file says so, or a note that selection takes for documentation."""
        task, found, triton = job.task, [], self.coordinator.jobs.get(job.id).environment.triton
        for op in (op for op in OPS if task.covers([op])):
            text = self.read_checkout(job, f"mylib/{op}.py") + self.read_checkout(job, f"{op}.md")
            is_broken = "BROKEN" in text or f"NOT UNDER TRITON {triton}" in text
            for name in re.findall(r"def (test_\w+)", self.read_checkout(job, f"tests/test_{op}.py")):
                its_case = case(name, op, f"tests/test_{op}.py")
                if its_case.id in (task.cases or [its_case.id]):
                    found += tries(its_case, ("F" if is_broken else ".") * task.rounds)
        if task.kind is JobKind.COMPILE:
            compiled = {"outcome": Outcome.COMPILED, "kernels": (CompiledKernel(name="kernel"),)}
            found = [replace(each, **{"cause": Cause.COMPILE} if each.outcome.is_bad else compiled) for each in found]
        if task.kind is JobKind.COVERAGE:
            return Results(tries=found, suite_ops=list(OPS))
        return replace(results(found), suite_ops=list(OPS), seconds={each.case.ops[0]: 30 for each in found})

    def report(self, submission):
        return final_report(self._database, self.farm.submissions.get(submission.id).run)

    def submissions(self, source=None):
        return self.farm.submissions.latest("mylib", source=source, limit=1000)[::-1]


def change(library, op, mark=""):
    """A change of the op's code, which selection maps to it."""
    file = library.root / f"mylib/{op}.py"
    head, _, _ = file.read_text().rpartition("    return")
    number = library.git("rev-list", "--count", "HEAD")
    file.write_text(f"{head}    return ({number}, {mark!r})\n")
    return library.commit(f"Change {op} {mark}".strip())


def culprits(farm):
    return [(each.blame.commit.sha, each.state) for each in farm.farm.triage.regressions("mylib", "main")]
