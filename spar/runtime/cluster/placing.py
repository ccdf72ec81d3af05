"""Whether a stage goes to a cluster: for its executor's sake, or for `--cluster` if nothing keeps it here."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType

from spar import settings
from spar.errors import SparError
from spar.runtime import fields
from spar.runtime.cluster.connection import Cluster, Trouble, executor_at
from spar.runtime.cluster.stage import ClusterStage
from spar.runtime.hazards.values import CONTENTS
from spar.runtime.history import History
from spar.runtime.remote import failures
from spar.runtime.remote.guard import Lookout, checks_of
from spar.runtime.remote.program import Program, known_here, variables_of
from spar.runtime.steps import Step
from spar.runtime.workers import Worker

_TABLE_METHODS = {each.__name__ for each in (History.key, History.entry, History.save, History.save_at)}
_OF_THIS_PROCESS = dict.fromkeys(("environ", "environb", "getenv", "getenvb", "expandvars"), "environment")
_OF_THIS_PROCESS["argv"] = "`sys.argv`"


def placed(step: Step, defer: str, shared: Sequence[object]) -> Callable[..., Worker] | None:
    """What makes its worker, if it goes. `defer` names the item's list of updates."""
    executors = sys.modules.get("distributed.cfexecutor")
    is_named = bool(executors and isinstance(step.executor, executors.ClientExecutor))
    is_nested = known_here.get(None) is not None  # in a stage that would wait for its own worker
    if not (is_named or step.seeks_cluster and not (step.main_thread or is_nested)):
        return None
    if step.is_remote:
        program = Program(ClusterStage(step, defer))
    elif isinstance(found := _movable(step, defer, shared), str):
        stays(step, found)
        return None
    else:
        program = found
    try:
        cluster = Cluster(step.executor if is_named else executor_at(settings.cluster()))
    except Trouble as trouble:
        raise failures.stage_error(step.place, trouble.problem, trouble.fix) from None
    from spar.runtime.cluster.worker import ClusterWorker

    return partial(ClusterWorker, cluster=cluster, program=program)


def _movable(step: Step, defer: str, shared: Sequence[object]) -> Program | str:
    """Or why its copies might give another answer than its threads."""
    if step.tie or step.sets_up:
        return step.tie or "it sets up something shared on first use"
    has_history = any(type(value) is History for _, value in variables_of(step.function))
    if has_history and _TABLE_METHODS.intersection(step.code.co_names):
        return "it uses a table that the stream fills"
    try:
        program = Program(ClusterStage(step, defer))
    except SparError as error:
        return failures.problem_in(str(error), step.place)
    if program.stayed:
        return f"`{program.stayed[0]}` cannot be pickled"
    names = {name for code in program.codes for name in code.co_names}
    if found := names & _OF_THIS_PROCESS.keys():
        return f"it reads this process's {_OF_THIS_PROCESS[min(found)]}"
    if "hash" in names and any(map(_uses_a_hash, program.codes)):
        return "it calls `hash`, which gives each process other numbers"
    return "it uses an object in `shared=`" if any(map(program.known.key, shared)) else program


def _uses_a_hash(code: CodeType) -> bool:
    """For more than an object's own, which only places it in the sets and dictionaries of its process."""
    loads = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return code.co_name != "__hash__" and "hash" in loads


def lookout_for(step: Step) -> Lookout:
    """Code that no check sees, such as a generator's consumer, may change what the workers have copies of."""
    checks: list[tuple[str, Callable[[], object]]] = []
    for text, holder, name in step.settled:
        if name == CONTENTS:
            checks += [(text, check) for check in checks_of(holder)]
        elif entry := fields.field(holder, name):
            checks.append((text, partial(_is_replaced, entry, entry.read())))
    return Lookout(checks)


def _is_replaced(entry: fields.Entry, before: object) -> bool:
    return entry.read() is not before


def stays(step: Step, reason: str, when: str = "") -> None:
    step.tie = reason
    step.warn(f'this stage runs here{when}, not on the cluster: {reason}. `executor="thread"` accepts that.')
