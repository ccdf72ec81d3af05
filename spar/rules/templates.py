"""The text of the statements that rewriting adds."""

from __future__ import annotations

from collections.abc import Iterable

from spar.rules.plan import Arguments, Bindings, Names, PureLoop, Series, Stage, Stream
from spar.sources import mangled


def as_tuple(names: Names) -> str:
    return ", ".join(names) if len(names) > 1 else f"({names[0]},)" if names else "()"


def declarations(bindings: Bindings) -> list[str]:
    kinds = (("global", bindings.globals), ("nonlocal", bindings.nonlocals))
    return [f"{keyword} {', '.join(names)}" for keyword, names in kinds if names]


def empty_bindings(names: Names) -> list[str]:
    return [f"{name}: object" for name in names]


def launch(runtime: str, loop: PureLoop, residency: Arguments) -> str:
    function = f"yield {runtime}.Launch" if loop.batched else f"{runtime}.{loop.skeleton}"
    return _call(function, [loop.function, loop.items], (*loop.arguments, *residency))


def series(runtime: str, plan: Series, kept: str) -> str:
    request = _call(f"{runtime}.Series", [plan.function, kept], plan.arguments)
    return f"if not (yield {request}):\n    yield from {plan.function}()"


def stage_header(stream: Stream, stage: Stage) -> str:
    items = [stream.parameter] if stage is stream.source and stream.parameter else []
    return f"def {stage.function}({', '.join(dict.fromkeys([*items, *stage.inputs, *stage.state]))}):"


def stage_prologue(runtime: str, stream: Stream, stage: Stage) -> list[str]:
    return [
        *declarations(Bindings(nonlocals=stage.sees)),
        *(["__deleted__ = set()"] if stage.may_delete else []),
        *(_unbinding(runtime, stream, stage, name) for name in stage.doubtful),
        *item_prologue(runtime, stream, stage),
    ]


def _unbinding(runtime: str, stream: Stream, stage: Stage, name: str) -> str:
    text = f"if {name} is {runtime}.UNBOUND:\n    del {name}"
    if name in stage.may_delete:
        text += f"\nelif {name} is {runtime}.DELETED:\n    del {name}\n    {deletion(name, stream.owner)}"
    return text


def deletion(name: str, owner: str | None) -> str:
    return f'__deleted__.add("{mangled(name, owner)}")'


def item_prologue(runtime: str, stream: Stream, stage: Stage) -> list[str]:
    number = (stream.source, *stream.stages).index(stage)
    return [
        *([f"{stream.updates} = {runtime}.Deferred()"] if stage.creates_updates else []),
        *([f"{stream.history}.enter({number}, {stream.updates})"] if stage.enters_history else []),
        *([f"{stream.history}.fill({stream.updates})"] if stage.fills_through_helpers else []),
        *(f"{stream.history}.save({stream.updates}, {path})" for path in stage.saved),
        *(f"{each.variable} = {each.path}" for each in stage.read_early),
        *(f"{name} = {runtime}.detached({name})" for name in stage.totals),
    ]


def outputs(runtime: str, stage: Stage) -> str:
    return as_tuple(stage.outputs) if stage.complete else f"{runtime}.variables()"


def pipe_header(runtime: str, stream: Stream, kept: str) -> str:
    def quoted(names: Names) -> str:
        return f'"{" ".join(mangled(name, stream.owner) for name in names)}"'

    def listed(**groups: Names) -> Arguments:
        return tuple((keyword, quoted(names)) for keyword, names in groups.items() if names)

    source = stream.source
    items = [stream.items] if stream.items else []
    parts = [_call(f"{runtime}.source", [source.function, quoted(source.outputs), *items], ())]
    for stage in stream.stages:
        function = f"{runtime}.farm" if stage.replicated else f"{runtime}.serial"
        keywords = (*stage.arguments, *listed(state=stage.state, guards=stage.guarded))
        parts.append(_call(function, [stage.function, quoted(stage.outputs)], keywords))
    updates = listed(applies=(stream.updates,) if stream.updates else ())
    parts.append(_call(f"{runtime}.last", [quoted(stream.last_inputs)], (*stream.last_arguments, *updates)))
    keeps = (("keeps", f"lambda: [{', '.join(stream.kept)}]"),) if stream.kept else ()
    paths = (
        ([mangled(each, stream.owner) for each in path.split(".")], line) for path, line in stream.reread
    )
    reread = listed(reread=tuple(f"{'.'.join(names)}:{line}" for names, line in paths))
    parts += [f"{name}={value}" for name, value in (*stream.arguments, *keeps, *reread)]
    lines = "".join(f"    {part},\n" for part in parts)
    residence = f"{runtime}.Residence(adopts=False) as {kept}, " if kept else ""
    history = f"{runtime}.History() as {stream.history}, " if stream.history else ""
    return f"with {residence}{history}{runtime}.pipe(\n{lines}) as {stream.variable}:"


def _call(function: str, positional: Iterable[str], keywords: Arguments) -> str:
    return f"{function}({', '.join([*positional, *(f'{name}={value}' for name, value in keywords)])})"
