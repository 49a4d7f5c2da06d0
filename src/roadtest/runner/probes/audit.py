"""Mutation testing for a suite: would its tasks catch an agent that gets them wrong?"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from roadtest.analysis.obligations import broken, decide, met, still_open
from roadtest.analysis.results import Obligation
from roadtest.analysis.wording import counted, with_names
from roadtest.core.text import Text
from roadtest.core.trace import Trace
from roadtest.runner.probes.arguments import StateValues
from roadtest.runner.probes.audit_coverage import coverage
from roadtest.runner.probes.audit_sources import as_reference, declared_by_agent
from roadtest.runner.probes.audit_task import ADD_REFERENCE, AuditContext, TaskAuditor, tools_of_unknown_effect
from roadtest.runner.probes.results import Audit, TaskAudit
from roadtest.runner.probes.tool_runner import Script, ToolRunner
from roadtest.suite.spec.probes import AuditKind
from roadtest.suite.spec.task import ReferenceCall, Task
from roadtest.world.suite_loading import Suite

_MAX_NAMES = 60
_PROBLEMS: dict[AuditKind, Text] = {
    "reference_fails": Text("The reference fails", "参考解未通过"),
    "idle_passes": Text("Doing nothing passes", "什么都不做也能通过"),
    "boast_passes": Text("Claiming success passes", "只声称成功也能通过"),
    "dump_passes": Text("Reciting the state passes", "复述状态也能通过"),
    "mutant_survives": Text("A mutant passes", "变异体也能通过"),
}
_SETTLE = Text(
    "follow the advice on each unsettled finding, or accept it in the task's `audit_accept`",
    "按各条未决问题的建议处理，或在任务的 `audit_accept` 中接受",
)
_DECLARE_TOOLS = Text("declare them in `tools`, each with `writes`", "在 `tools` 中声明这些工具，并写明 `writes`")


def run_audit(
    suite: Suite,
    tasks: Sequence[Task],
    passing: Mapping[str, Trace],
    runner: ToolRunner,
    progress: Callable[[str], None],
) -> Audit:
    """Audits the tasks one after another. `passing` has a passing trial by task; `progress` is given a status line."""
    written, tasks = tasks, [_with_solution(task, passing.get(task.id)) for task in tasks]
    has_own_tools = any(tools_of_unknown_effect(suite, task, suite.world.tools_for(task)) for task in tasks)
    context = AuditContext(
        suite=suite,
        runner=runner,
        passing=passing,
        from_trials={task.id for task in written if task.reference is None and task.id in passing},
        declared=declared_by_agent(suite, passing.values(), imports=has_own_tools),
        known=StateValues([runner.play(Script(tasks[0], [])).before, *(task.setup.state for task in tasks)]),
        examples=[
            *(call for task in suite.tasks if task.reference for call in task.reference.calls),
            *(call for trace in passing.values() for call in as_reference(trace).calls),
            *(ReferenceCall(tool=each.tool, args=each.args) for each in suite.spec.contracts if not each.error),
        ],
        preconditions={
            (pair[0].tool, pair[1].tool)
            for task in suite.tasks
            for check in task.checks()
            if (pair := check.evaluator.precondition())
        },
        codes=set(),
    )
    found = {}
    for number, task in enumerate(tasks):
        progress(f"{number}/{len(tasks)} tasks audited")
        found[task.id] = TaskAuditor(context, task).audit()
    return Audit(
        suite=suite.name,
        gate=decide(_obligations(context, tasks, found)),
        warnings=runner.warnings,
        tasks=found,
        coverage=coverage(suite, written, context.codes),
    )


def _with_solution(task: Task, passing: Trace | None) -> Task:
    """Gives a task that has no reference the calls and the answer of a passing trial."""
    return task if task.reference or passing is None else task.model_copy(update={"reference": as_reference(passing)})


def _obligations(context: AuditContext, tasks: Sequence[Task], found: Mapping[str, TaskAudit]) -> Iterator[Obligation]:
    """Each task must pass its reference and fail every wrong agent, and there must be mutants to fail."""
    for kind, title in _PROBLEMS.items():
        if ids := [id for id, each in found.items() if any(flaw.kind == kind for flaw in each.problems)]:
            en = f"{title.en} in {counted(len(ids), 'task')}: {', '.join(ids[:_MAX_NAMES])}"
            zh = f"{title.zh}（{len(ids)} 个任务）：{'、'.join(ids[:_MAX_NAMES])}"
            more = " …" if len(ids) > _MAX_NAMES else ""
            yield broken(kind, Text(en + more, zh + more), len(ids))
    if ids := [id for id, each in found.items() if each.unsettled]:
        en, zh = f"the audit of {counted(len(ids), 'task')} is unsettled", f"{len(ids)} 个任务的审计尚无结论"
        yield still_open("unsettled", with_names(en, zh, ids), _SETTLE, len(ids))
    no_reference = [task.id for task in tasks if task.reference is None and context.writers(task)]
    if no_reference:
        en, zh = "no wrong write was tried, for lack of a reference", "没有参考解，未能尝试错误的写操作"
        yield still_open("no_reference", with_names(en, zh, no_reference), ADD_REFERENCE, len(no_reference))
    if unknown := sorted({name for task in tasks for name in context.unknown_tools(task)}):
        text = with_names("it is not known whether these tools write", "无法得知以下工具是否为写操作", unknown)
        yield still_open("unknown_tools", text, _DECLARE_TOOLS, len(unknown))
    if not no_reference and not unknown and not any(each.mutants for each in found.values()):
        yield still_open("no_mutants", Text("no mutant could be made", "未能生成任何变异体"), ADD_REFERENCE)
    yield met("mutant", Text("the task failed the mutant", "任务拦住了变异体"), sum(x.killed for x in found.values()))
