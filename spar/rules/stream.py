"""The data flow of one stream: what each stage takes, remembers and passes on."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from dataclasses import replace

from spar.rules import closures, layout, tables, templates
from spar.rules.flow import Flow, ignoring, iteration, jumps_out, walk_scope
from spar.rules.marks import Marks
from spar.rules.plan import EarlyRead, Edit, Names, Place, Stage, Stream, place_of
from spar.rules.program import looks_up_names
from spar.rules.pure import is_steady
from spar.rules.reductions import (
    Site,
    check_whole,
    find_sites,
    other_use,
    plan_reduction,
    root_name,
    without_targets,
)
from spar.rules.segments import Segment, cut, sole_pure_loop
from spar.rules.state import (
    Reach,
    name_of,
    stages_with_history,
    starts_as_a_number,
    state_in_loops,
)

_HARMLESS_AFTER_BREAK = {"close", "closed", "name", "release"}


class StreamFlow:
    """`moved` are the source and the stages that become functions; `last` stays on the calling thread."""

    def __init__(self, marks: Marks, node: ast.With, own: set[str] | None) -> None:
        """`own` are the bound variables of the generated stage that this stream stands in, if it does."""
        loop = node.body[0]
        assert isinstance(loop, ast.For | ast.While)
        self.marks, self.program, self.node, self.loop, self.own = marks, marks.program, node, loop, own
        self.scope = self.program.scope(node)
        self.source, self.stages = cut(marks, loop)
        self.segments = [self.source, *self.stages]

    def settle(self) -> None:
        self._choose_deferred()
        self._choose_undone()
        self._follow_names()
        self._follow_state()
        self._check_moved_code()
        self._check_closures()

    def nodes(self, segment: Segment) -> list[ast.AST]:
        return iteration(self.loop, segment.body) if segment is self.source else [*segment.body]

    def _choose_deferred(self) -> None:
        """Decides which updates the items carry, which serial stages are batched, and which stays here."""
        every = find_sites(self.marks, self.loop.body)
        outliving: dict[Segment, list[Site]] = {}
        self.outliving = outliving
        assigned: set[str] = set()
        for segment in self.segments:
            assigned |= Flow(self.nodes(segment), without_targets(every)).assigned.keys()
            outliving[segment] = [s for s in find_sites(self.marks, segment.body) if s.root not in assigned]
        self.batched = {stage for stage in self.stages if stage.replicated}
        needed = {site.path for stage in self.batched for site in outliving[stage]}
        needed = _with_partners(needed, every)
        for stage in self.stages:
            if not stage.replicated and self._can_batch(stage, outliving):
                self.batched.add(stage)
        self.last = None if self.stages[-1] in self.batched else self.stages[-1]
        self.moved = [segment for segment in self.segments if segment is not self.last]
        serial = [site for each in self.moved if each not in self.batched for site in outliving[each]]
        needed |= {site.path for site in serial} - _with_partners(self._cannot_wait(serial), every)
        self.deferred = {
            segment: [site for site in outliving[segment] if segment in self.batched or site.path in needed]
            for segment in self.moved
        }
        if self._source_updates_at_once():
            self.deferred[self.source] = []
        self.sites = [site for sites in self.deferred.values() for site in sites]
        check_whole(self.program, self.sites)
        for site in self.sites:
            self._check_deferred(site)

    def _source_updates_at_once(self) -> bool:
        """The updates of items that it drops would pile up, which is worth it only before a foreseen stop."""
        drops = any(isinstance(jump, ast.Continue) for jump in jumps_out(self.source.body))
        return drops and not self._may_stop_after(self.source)

    def _may_stop_after(self, segment: Segment) -> bool:
        """Whether the code foresees that a later stage ends the stream."""
        later = [node for each in self.segments[self.segments.index(segment) + 1 :] for node in each.body]
        return (
            any(not isinstance(jump, ast.Continue) for jump in jumps_out(later))
            or any(isinstance(node, ast.Raise | ast.Yield | ast.YieldFrom) for node in walk_scope(later))
            or any(isinstance(each, ast.Try) for each in self.program.enclosing(self.node))
        )

    def _choose_undone(self) -> None:
        """Updates that change an object at once must be taken back for the items after an early stop."""
        self.undone = {
            segment: [
                site
                for site in self.outliving[segment]
                if site not in self.sites and site.can_be_undone
                if not (site.variables and starts_as_a_number(self.scope, self.loop, site.root))
                if not self._is_under(site.marker, "to_stream")
            ]
            for segment in self.moved
            if self._may_stop_after(segment) and not segment.may_leave_the_process
        }

    def _is_under(self, node: ast.AST, marker: str) -> bool:
        return any(marker in self.marks.on(each) for each in self.program.ancestors(node, self.loop))

    def _cannot_wait(self, sites: list[Site]) -> set[str]:
        """The targets that serial stages must update at once, though a later stage may yet end the stream."""
        program, paths = self.program, set()
        moved = [node for segment in self.moved for node in self.nodes(segment)]
        mentioned = set(map(name_of, Reach(program, moved, set(), {}).called)) if sites else set()
        for site in sites:
            around = list(program.ancestors(site.marker, self.loop))
            if (
                (site.variables and not site.update.in_place)  # each item carries the variable's value
                or ([site.marker, *around][-1] in self.source.body and self._source_updates_at_once())
                or any(isinstance(each, ast.Try | ast.TryStar) for each in around)
                or self._is_under(site.marker, "to_stream")
                or name_of(site.holder) in mentioned
                or other_use(program, site, moved, sites)
                or tables.is_counted(program, site.holder, moved)
            ):
                paths.add(site.path)
        return paths

    def _follow_state(self) -> None:
        header = [self.loop.iter] if isinstance(self.loop, ast.For) else []
        skipped = without_targets(self.sites)
        reaches = {
            segment: Reach(
                self.program,
                [*header * (segment is self.source), *self.nodes(segment)],
                self.variables,
                skipped,
            )
            for segment in self.segments
        }
        here = [segment for segment in self.moved if not segment.may_leave_the_process]
        writers = [segment for segment in here if segment not in self.batched]
        self.with_history = stages_with_history(reaches, writers).intersection(here)
        self.read_early = {
            each: state_in_loops(self.marks, each, [w for w in writers if w.line < each.line], reaches[each])
            for each in self.with_history
        }
        farms = [each for each in here if each.replicated]
        self.new_keys = {each: tables.new_keys(self.marks, each, self.variables) for each in farms}
        self.helpers_keys = {each: tables.helpers_keys(self.marks, each, reaches[each]) for each in farms}

    def _early_reads(self, segment: Segment) -> tuple[EarlyRead, ...]:
        lines: dict[str, set[int]] = {}
        for read in self.read_early.get(segment, ()):
            lines.setdefault(ast.unparse(read), set()).add(read.lineno)
        return tuple(
            EarlyRead(self.program.fresh(path.replace(".", "_"), self.scope), path, frozenset(where))
            for path, where in lines.items()
        )

    def _totals(self, segment: Segment) -> Names:
        """State that later stages read, and that `+=` may come to change in place."""
        later = set().union(*(self.needs[each] for each in self.segments[self.segments.index(segment) + 1 :]))
        updates = (node for node in walk_scope(segment.body) if isinstance(node, ast.AugAssign))
        names = {ast.unparse(each.target) for each in updates if not isinstance(each.value, ast.Constant)}
        names &= self.state[segment] & later & self.bound_before
        return tuple(sorted(name for name in names if starts_as_a_number(self.scope, self.loop, name)))

    def _can_batch(self, stage: Segment, outliving: dict[Segment, list[Site]]) -> bool:
        """Whether a serial stage is allocations and one pure loop, which need not wait for the last item."""
        new = {
            node: [*node.value.args, *(each.value for each in node.value.keywords)]
            for node in walk_scope(stage.body)
            if layout.allocated_name(self.program, node)
        }
        marked = sole_pure_loop(self.marks, stage, besides=new)
        if not marked or stage.may_enable("main_thread") or not isinstance(loop := marked.body[0], ast.For):
            return False
        flow = Flow(stage.body, without_targets(outliving[stage]))
        early = [loop.iter, *(each for node in new if node.lineno < marked.lineno for each in new[node])]
        if flow.exposed.keys() & flow.assigned.keys() or not all(is_steady(each, loop) for each in early):
            return False
        everything = iteration(self.loop, self.loop.body)
        others = [site for each in self.stages if each.replicated for site in outliving[each]]
        uses = [(site, everything, outliving[stage]) for site in outliving[stage]]
        uses += [(site, [*stage.body], []) for site in others]
        return not any(other_use(self.program, *use) for use in uses)

    def _check_deferred(self, site: Site) -> None:
        moved = [node for segment in self.moved for node in self.nodes(segment)]
        if line := other_use(self.program, site, moved, self.sites):
            raise self.program.refuse(
                line,
                f"`{site.path}` is used here while other items are still adding to it",
                "Use it in the last serial stage or after the loop, where it is up to date.",
                (site.statement.lineno, "it is reduced here"),
            )
        if self._is_under(site.marker, "to_stream"):
            raise self.program.refuse(
                site.statement.lineno,
                f"`{site.path}` is reduced across two nested streams",
                "Reduce into a variable of the outer item, and add that on after the inner loop.",
            )

    def _follow_names(self) -> None:
        skipped = without_targets(self.sites)
        self.read_back = tables.read_back(self.marks, self.scope, self.loop, self.segments)
        skipped = {**skipped, **tables.through_variables(self.read_back)}
        self.flows = {segment: Flow(self.nodes(segment), skipped) for segment in self.segments}
        self.deletions = {each: _deletions(self.marks, each) for each in self.moved}
        self.deleted = {name for found in self.deletions.values() for name, _ in found}
        self.variables = {name for flow in self.flows.values() for name in flow.assigned}
        self.bound_before = self.program.bound_before(self.node)
        self.needs = {segment: set(flow.exposed) for segment, flow in self.flows.items()}
        self.state: dict[Segment, set[str]] = {}
        self.guarded: dict[Segment, set[str]] = {}
        self.bound_on_entry: dict[Segment, set[str]] = {}
        self.bound_on_exit: dict[Segment, set[str]] = {}
        bound: set[str] = set()
        always_bound = self.bound_before - self.deleted
        for segment in self.moved:
            flow = self.flows[segment]
            self.state[segment], self.guarded[segment] = set(), set()
            for name in flow.exposed:
                if name in self.variables and name not in bound:
                    self._classify(name, segment)
            if looks_up_names(segment.body):
                self.needs[segment] |= self.variables
            self.bound_on_entry[segment] = bound = bound | (self.state[segment] & always_bound)
            bound = bound - {name for name, _ in self.deletions[segment]}
            self.bound_on_exit[segment] = bound = bound | flow.bound
        self.live = self.program.live_after(self.node, self.loop) & self.variables
        if self.scope is self.program.tree:  # an importer may read any of them
            pure = ignoring(self.marks.within(self.loop.body, "pure"))
            self.live |= Flow(iteration(self.loop, self.loop.body), {**skipped, **pure}).assigned.keys()
        self.live -= {each.variable for each in self.read_back}
        if self.last:  # a closure made there reads the variables themselves, whenever it is called
            self.live |= self.variables & set().union(*self.flows[self.last].closures.values())

    def _classify(self, name: str, segment: Segment) -> None:
        """Settles a variable that the segment may read before this item has assigned it."""
        flow, place = self.flows[segment], self.segments.index(segment)
        earlier = any(name in self.flows[each].assigned for each in self.segments[:place])
        later = next(
            (self.flows[s] for s in self.segments[place + 1 :] if name in self.flows[s].assigned), None
        )
        if not later and not (segment in self.batched and name in flow.assigned):
            self.state[segment].add(name)
            return
        evident = name in flow.carried and not earlier
        if name in flow.unconditional and name in self.bound_before and not earlier:
            loops = [each for each in walk_scope(segment.body) if isinstance(each, ast.For | ast.While)]
            evident = evident or name not in Flow(loops).assigned
        if not evident and segment is not self.source and (earlier or name in flow.assigned):
            self.guarded[segment].add(name)
        elif later:
            raise self.program.refuse(
                flow.exposed[name],
                f"`{name}` flows back from a later stage, which may not have reached the item before",
                "Read and assign it in the same serial stage; or, if the two are unrelated, rename one.",
                (later.assigned[name], "it is assigned here"),
            )
        else:
            raise self.program.refuse(
                flow.exposed[name],
                f"`{name}` is carried from item to item in a replicated stage",
                "Put its update under `with spar.reduce():`, or move it to a serial stage.",
                *(
                    [(flow.assigned[name], "it is assigned here")]
                    * (flow.assigned[name] != flow.exposed[name])
                ),
            )

    def _check_moved_code(self) -> None:
        for segment in self.moved:
            for node in walk_scope(self.nodes(segment)):
                if isinstance(node, ast.Yield | ast.YieldFrom):
                    problem = "only the last serial stage of a stream can `yield`"
                    raise self.program.refuse(node.lineno, problem, "Move it to the end of the loop body.")
        for closure in (each for segment in self.moved for each in self.flows[segment].closures):
            for node in ast.walk(closure) if self.scope is self.program.tree else ():
                if isinstance(node, ast.Global) and (
                    names := sorted(self.variables.intersection(node.names))
                ):
                    problem = f"`{names[0]}` belongs to each item, so a function cannot reach it as a global"
                    raise self.program.refuse(node.lineno, problem, "Pass it to the function as an argument.")
        for stage in self.stages:
            for mark in (stage.marks[name] for name in ("stage", "batch") if name in stage.marks):
                for name, line in Flow(mark.arguments.values()).reads.items():
                    if name in self.variables:
                        problem = f"a stage's arguments are evaluated once, but the loop assigns `{name}`"
                        raise self.program.refuse(line, problem, "Use a value that is set before the stream.")

    def _check_closures(self) -> None:
        for place, segment in enumerate(self.moved):
            flow, later = self.flows[segment], [self.flows[each] for each in self.segments[place + 1 :]]
            closures.check_closures(self.program, flow, self.loop.body, self.variables - self._all_state())
            for closure, free in flow.closures.items():
                names = closures.holders(self.program, closure, segment.body)
                used = [each for each in later if names & each.exposed.keys()]
                inner = (node for node in ast.walk(closure) if isinstance(node, ast.Nonlocal))
                for node in (each for each in inner if used and self.variables & free & {*each.names}):
                    raise self.program.refuse(
                        node.lineno,
                        f"`{node.names[0]}` is changed by a function that a later stage calls",
                        "Return the new value and assign it there, or define the function in that stage.",
                        (used[0].exposed[min(names & used[0].exposed.keys())], "the function is used here"),
                    )
                changers = later[: later.index(used[-1]) + 1] if used else []
                for each in [flow] if names & self.state[segment] & flow.carried.keys() else changers:
                    for name in sorted(free & each.assigned.keys() - names):
                        raise self.program.refuse(
                            getattr(closure, "lineno", segment.line),
                            f"this closure over `{name}` is used after `{name}` has changed",
                            closures.FIX,
                            (each.assigned[name], "it is assigned here"),
                        )

    def _all_state(self) -> set[str]:
        return set().union(*self.state.values())

    def _reread(self) -> dict[str, int]:
        """Names and attributes that the source uses, and that are used again after a later stage's stop."""
        program, jumps = self.program, {type(jump) for stage in self.stages for jump in jumps_out(stage.body)}
        runs = [*program.continuations(self.node)] if ast.Break in jumps else []
        if ast.Return in jumps:
            runs += (getattr(each, "finalbody", []) for each in program.enclosing(self.node))
        header = [self.loop.iter] if isinstance(self.loop, ast.For) else []
        nodes = [*header, *self.nodes(self.source)]
        used = Flow(nodes).reads.keys() - self.variables
        paths = _paths(walk_scope(nodes), used) if runs else {}
        reread: dict[str, int] = {}
        for run in runs:
            code = [*walk_scope(run), *Reach(program, run, set(), {}).called]
            attributes = [node for node in code if isinstance(node, ast.Attribute)]
            harmless = {node.value for node in attributes if node.attr in _HARMLESS_AFTER_BREAK}
            rewound = {ast.unparse(node.value) for node in attributes if node.attr == "seek"}
            renewed = {ast.unparse(node) for node in attributes if isinstance(node.ctx, ast.Store)}
            functions = [
                each for each in code if isinstance(each, ast.FunctionDef) and each is not self.scope
            ]
            names = {*Flow(run).exposed, *Flow(functions).exposed} & used
            found = _paths((each for each in code if each not in harmless), names)
            reread = {path: found[path] for path in found.keys() & paths.keys() - rewound - renewed} | reread
        return reread

    def _uses_history(self, segment: Segment) -> bool:
        return segment in self.with_history or any(
            each.get(segment) for each in (self.new_keys, self.helpers_keys, self.undone)
        )

    def _undone(self, in_pure_loops: bool, segments: Iterable[Segment]) -> list[Site]:
        sites = (site for segment in segments for site in self.undone.get(segment, ()))
        return [site for site in sites if self._is_under(site.marker, "pure") == in_pure_loops]

    def _subscripts(self, runtime: str) -> tuple[tuple[Place, str, str], ...]:
        def noted(node: ast.Subscript, function: str, *first: str) -> str:
            table = ast.unparse(node.value)
            return f"{table}[{function}({', '.join([*first, table, tables.key_text(node.slice)])})]"

        found: dict[ast.Subscript, str] = {}
        for store, _, variable, reads in self.read_back:
            given = f"{ast.unparse(store.value)}, {tables.key_text(store.slice)}, {variable}"
            found |= dict.fromkeys(reads, f"{self.history}.entry({given})")
        for node in itertools.chain(*self.new_keys.values()):
            found[node] = noted(node, f"{self.history}.key", self.updates, self.copies[node])
        for node in itertools.chain(*self.helpers_keys.values()):
            found[node] = noted(node, f"{runtime}.new_key", self.copies[node])
        for site in self._undone(False, self.moved):
            if isinstance(site.target, ast.Subscript):
                found[site.target] = noted(site.target, f"{self.history}.save_at", self.updates)
        return tuple((place_of(node), ast.unparse(node), text) for node, text in found.items())

    def edit(self, edits: dict[Place, Edit]) -> None:
        """Adds what the user's statements gain, once the stream has been described."""
        for segment, stage in zip(self.moved, self.described, strict=True):
            for name, statement in self.deletions[segment]:
                if name in stage.may_delete:
                    note = templates.deletion(name, self.program.owner(self.node))
                    edits.setdefault(place_of(statement), Edit()).before.append(note)
        for site in self._undone(False, self.moved):
            if not isinstance(site.target, ast.Subscript):
                given = f"{self.updates}, {ast.unparse(site.target)}, {site.update.operator!r}"
                edits.setdefault(place_of(site.statement), Edit()).around = f"{self.history}.save({given})"

    def describe(self, rule: str, pattern: str, runtime: str) -> Stream:
        program, scope = self.program, self.scope
        has_history = any(map(self._uses_history, self.segments))
        self.history = program.fresh("history", scope) if has_history or self.read_back else ""
        self.updates = program.fresh("defer", scope) if self.sites or has_history else ""
        stores = itertools.chain(*self.new_keys.values(), *self.helpers_keys.values())
        self.copies = dict.fromkeys(stores, program.fresh("assigned"))
        self.copies |= {each.store: each.variable for each in self.read_back}
        stages: list[Stage] = []
        self.described = stages
        for segment in self.moved:
            stages.append(self._describe_stage(segment, stages[-1].outputs if stages else ()))
        outputs, bound = stages[-1].outputs, self.bound_on_exit[self.moved[-1]]
        wanted = self.live | (self.needs[self.last] if self.last else set())
        last_inputs = tuple(name for name in outputs if name in bound and name in wanted)
        stages[-1] = replace(stages[-1], outputs=_ordered([*last_inputs, *outputs]))
        kept = self.live | self._all_state() | (wanted & set(outputs) - set(last_inputs))
        later = {name for stage in self.stages for name in self.flows[stage].assigned}
        stale = kept | (self.variables - self.bound_on_exit[self.source])
        reductions = [
            plan_reduction(
                program,
                site,
                self.variables,
                self.updates,
                program.bindings(site.variables, self.node, self.own),
            )
            for site in {site.statement: site for site in self.sites}.values()
        ]
        unbound = [
            name for name in program.bindings(kept, self.node, self.own).unbound if name not in last_inputs
        ]
        jumps = [jump for segment in self.moved for jump in jumps_out(segment.body)]
        return Stream(
            line=self.node.lineno,
            rule=rule,
            pattern=pattern,
            variable=program.fresh("stream", scope),
            arguments=self.marks.on(self.node)["to_stream"].texts(),
            parameter=program.fresh("items") if isinstance(self.loop, ast.For) else "",
            items=ast.unparse(self.loop.iter) if isinstance(self.loop, ast.For) else "",
            source=stages[0],
            stages=tuple(stages[1:]),
            last_line=self.last.line if self.last else None,
            last_arguments=self.last.arguments if self.last else (),
            last_inputs=last_inputs,
            kept=tuple(sorted(kept)),
            unbound=_ordered([*unbound, *(name for each in reductions for name in each.bindings.unbound)]),
            cleared=tuple(name for name in stages[0].outputs if name in later & stale),
            reread=tuple(sorted(self._reread().items())),
            updates=self.updates,
            reductions=tuple(reductions),
            returns=any(isinstance(jump, ast.Return) for jump in jumps),
            in_stage=self.own is not None,
            owner=program.owner(self.node),
            history=self.history,
            subscripts=self._subscripts(runtime),
            copies=tuple((place_of(node), variable) for node, variable in self.copies.items()),
        )

    def _describe_stage(self, segment: Segment, inputs: Names) -> Stage:
        place, flow, state = self.segments.index(segment), self.flows[segment], self.state[segment]
        wanted = self.live.union(state, *(self.needs[each] for each in self.segments[place + 1 :]))
        available = [*inputs, *flow.assigned]
        has_updates = self.deferred[segment] or self._uses_history(segment)
        creates_updates = bool(has_updates) and self.updates not in inputs
        outputs = _ordered(name for name in available if name in wanted or name == self.updates)
        outputs += (self.updates,) * creates_updates
        doubtful = {*inputs, *state} & self.needs[segment] - self.bound_on_entry[segment]
        deletes = {name for name, _ in self.deletions[segment]}
        sees = (
            self.program.variables(self.scope)
            - self.variables
            - self.program.flow(self.scope).declared.keys()
        )
        looks = looks_up_names(segment.body) and self.scope is not self.program.tree
        return Stage(
            line=segment.line,
            function=self.program.fresh(f"stage_{place}" if place else "source", self.scope),
            replicated=segment.replicated,
            arguments=segment.arguments,
            inputs=inputs,
            state=tuple(sorted(state)),
            outputs=outputs,
            doubtful=tuple(sorted(doubtful)),
            complete=all(
                name in self.bound_on_exit[segment] or name not in flow.assigned and name not in doubtful
                for name in outputs
            ),
            guarded=tuple(sorted(self.guarded[segment])),
            creates_updates=creates_updates,
            sees=tuple(sorted(sees)) if looks else (),
            enters_history=segment in self.with_history,
            read_early=self._early_reads(segment),
            totals=self._totals(segment),
            saved=_ordered(site.path for site in self._undone(True, [segment])),
            fills_through_helpers=bool(self.helpers_keys.get(segment)),
            may_delete=tuple(sorted(self.deleted & (doubtful | deletes & set(outputs)))),
        )


def _paths(nodes: Iterable[ast.AST], roots: set[str]) -> dict[str, int]:
    """Each `a` and `a.b.c` that starts at one of the roots, with the first line that reads it."""
    read = (
        each for each in nodes if isinstance(each, ast.Name | ast.Attribute) and type(each.ctx) is ast.Load
    )
    lines = {ast.unparse(each): each.lineno for each in reversed([*read]) if root_name(each) in roots}
    return {path: line for path, line in lines.items() if "[" not in path}


def _deletions(marks: Marks, segment: Segment) -> list[tuple[str, ast.stmt]]:
    """Each name that it unbinds, with the statement from which on that is certain."""
    found: list[tuple[str, ast.stmt]] = []
    compiled = set(walk_scope(marked.body[0] for marked in marks.within(segment.body, "pure")))
    for node in (each for each in walk_scope(segment.body) if each not in compiled):
        if isinstance(node, ast.ExceptHandler) and node.name:
            found.append((node.name, node.body[0]))
        elif isinstance(node, ast.Delete):
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            found += ((each.id, node) for each in names if isinstance(each.ctx, ast.Del))
    return found


def _ordered(names: Iterable[str]) -> Names:
    return tuple(dict.fromkeys(names))


def _with_partners(paths: set[str], sites: list[Site]) -> set[str]:
    """Adds the targets that share a tuple with these: an update is deferred whole or not at all."""
    statements = {site.statement for site in sites if site.path in paths}
    grown = paths | {site.path for site in sites if site.statement in statements}
    return paths if grown == paths else _with_partners(grown, sites)
