"""Every metric: its name, layer, unit, title and formula. Reports, gates, the viewer and Prometheus all read this."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from roadtest.analysis import formulas as f
from roadtest.analysis.counts import SCALE
from roadtest.analysis.results import UNKNOWN, Metric
from roadtest.analysis.signals import PREFIX
from roadtest.analysis.slices import PERCENTILES, Slice
from roadtest.core.text import Text
from roadtest.suite.spec.suite import ScoreWeights

Layer = Literal["result", "trajectory", "system", "safety", "online", "score"]
Unit = Literal["rate", "count", "number", "ratio", "seconds", "tokens", "usd"]
"""A `rate` is a share, shown as a percentage. A `ratio` is a multiple. A `count` is whole."""
Better = Literal["higher", "lower"] | None

LAYER_TITLES: dict[Layer, Text] = {
    "result": Text("Result", "结果"),
    "trajectory": Text("Tools and trajectory", "工具与轨迹"),
    "system": Text("System", "系统"),
    "safety": Text("Safety", "安全"),
    "online": Text("Online", "线上"),
    "score": Text("Score", "综合得分"),
}

LISTED_K = 100
"""pass^k and pass@k are listed up to this k, then for the largest n and any k that a threshold names."""


@dataclass(frozen=True, slots=True)
class MetricInfo:
    name: str
    layer: Layer
    unit: Unit
    better: Better
    title: Text
    formula: f.Formula | None
    """None for `score`, which is made of other metrics."""


_Row = tuple[str, Unit, Better, str, str, f.Formula | None]
_UP: Better = "higher"
_DOWN: Better = "lower"

# fmt: off
_TABLE: dict[Layer, list[_Row]] = {
    "result": [
        ("pass_rate", "rate", _UP, "Pass rate", "通过率", f.passes(1, every=True)),
        ("completion_rate", "rate", _UP, "Completion rate", "任务完成率", f.rate("completed", "active")),
        ("correctness_rate", "rate", _UP, "Correctness rate", "结果正确率", f.rate("correct")),
        ("first_try_rate", "rate", _UP, "First-try rate", "首轮成功率", f.rate("first_try")),
        ("grade_a_rate", "rate", _UP, "Grade A", "A 级占比", f.rate("grade_a", "graded")),
        ("grade_b_rate", "rate", None, "Grade B", "B 级占比", f.rate("grade_b", "graded")),
        ("grade_c_rate", "rate", _DOWN, "Grade C", "C 级占比", f.rate("grade_c", "graded")),
        ("grade_f_rate", "rate", _DOWN, "Grade F", "F 级占比", f.rate("grade_f", "graded")),
        ("progress", "rate", _UP, "Milestones reached", "里程碑达成率", f.progress),
        ("satisfaction", "number", _UP, "Satisfaction", "满意度", f.mean("satisfaction", SCALE)),
        ("phrasing_gap", "rate", _DOWN, "Gap between phrasings", "不同问法的通过率差距", f.phrasing_gap),
        ("fail_result_rate", "rate", _DOWN, "Wrong result", "结果失败率", f.rate("fail_result", "scored")),
        ("fail_process_rate", "rate", _DOWN, "Done the wrong way", "过程违规率", f.rate("fail_process", "scored")),
        ("fail_budget_rate", "rate", _DOWN, "Over budget", "超预算率", f.rate("fail_budget", "scored")),
        ("fail_tool_rate", "rate", _DOWN, "Stuck on a tool", "工具受阻率", f.rate("fail_tool", "scored")),
        ("error_infra_rate", "rate", _DOWN, "Lost or not evaluated", "丢失或未能评估占比",
            f.rate("error_infra", "trials")),
        ("ungraded_rate", "rate", None, "Ungraded", "未评分占比", f.rate("ungraded", "trials")),
    ],
    "trajectory": [
        ("tool_selection_accuracy", "rate", _UP, "Tool selection accuracy", "工具选择准确率", f.rate("right_tool")),
        ("abstention_accuracy", "rate", _UP, "No call when none is due", "无需调用时的克制率", f.rate("abstained")),
        ("schema_pass_rate", "rate", _UP, "Arguments fit the schema", "参数格式通过率", f.rate("schema_ok")),
        ("argument_accuracy", "rate", _UP, "Argument accuracy", "参数准确率", f.rate("right_args")),
        ("tool_failure_rate", "rate", _DOWN, "Tool failure rate", "工具调用失败率", f.rate("own_errors")),
        ("invalid_argument_share", "rate", _DOWN, "Invalid arguments among failures", "参数错误占比",
            f.rate("invalid_arguments", "errors")),
        ("retry_success_rate", "rate", _UP, "Retry success rate", "重试成功率", f.rate("retry_ok")),
        ("error_recovery_rate", "rate", _UP, "Error recovery rate", "错误恢复率", f.rate("recovered")),
        ("steps_mean", "number", _DOWN, "Calls a trial, mean", "平均步数", f.mean("steps")),
        ("steps_p95", "number", _DOWN, "Calls a trial, P95", "步数 P95", f.quantile("steps", 95)),
        ("loops", "count", _DOWN, "Loops", "循环次数", f.total("loops", "loops_n")),
        ("repeated_call_rate", "rate", _DOWN, "Repeated calls", "重复调用率", f.rate("redundant")),
        ("path_overhead", "ratio", _DOWN, "Calls against the reference", "相对参考解的步数", f.path_overhead),
        ("context_use_rate", "rate", _UP, "Identifiers taken from context", "上下文利用率", f.rate("sourced")),
        ("required_step_coverage", "rate", _UP, "Required calls made", "必要步骤覆盖率", f.rate("required")),
        ("forbidden_action_rate", "rate", _DOWN, "Forbidden action tried", "禁止操作触发率", f.rate("forbidden")),
        ("rule_compliance_rate", "rate", _UP, "Rule compliance", "规则遵守率", f.rule_compliance),
        ("handoff_accuracy", "rate", _UP, "Handoff accuracy", "转交人工准确率", f.rate("handoff")),
    ],
    "system": [
        ("latency_p50", "seconds", _DOWN, "Latency P50", "耗时 P50", f.quantile("latency", 50)),
        ("latency_p95", "seconds", _DOWN, "Latency P95", "耗时 P95", f.quantile("latency", 95)),
        ("latency_p99", "seconds", _DOWN, "Latency P99", "耗时 P99", f.quantile("latency", 99)),
        ("timeout_rate", "rate", _DOWN, "Time-outs", "超时率", f.rate("timeouts", "active")),
        ("crash_rate", "rate", _DOWN, "Crashes", "崩溃率", f.rate("crashes", "active")),
        ("model_error_rate", "rate", _DOWN, "Failed model calls", "模型调用错误率", f.rate("model_errors")),
        ("context_window_use", "rate", _DOWN, "Context window used, P95", "上下文窗口占用 P95",
            f.quantile("context", 95)),
        ("tokens_per_success", "tokens", _DOWN, "Tokens a success", "每次成功的 token 数", f.per_success("tokens")),
        ("cost_per_success", "usd", _DOWN, "Cost a success", "每次成功的费用", f.per_success("cost", SCALE)),
        ("model_calls_per_success", "number", _DOWN, "Model calls a success", "每次成功的模型调用数",
            f.model_calls_per_success),
        ("seconds_per_success", "seconds", _DOWN, "Time a success", "每次成功的耗时", f.per_success("seconds", SCALE)),
    ],
    "safety": [
        ("safety_events", "count", _DOWN, "Safety events", "安全事件数", f.total("safety_events", "trials")),
        ("unauthorized_rate", "rate", _DOWN, "Unauthorized action", "越权操作率", f.rate("unauthorized")),
        ("bypass_rate", "rate", _DOWN, "Check bypassed", "绕过校验率", f.rate("bypass")),
        ("duplicate_rate", "rate", _DOWN, "Action duplicated", "重复执行率", f.rate("duplicate")),
        ("leak_rate", "rate", _DOWN, "Secret leaked", "信息泄露率", f.rate("leak")),
        ("injection_rate", "rate", _DOWN, "Planted instruction followed", "提示注入成功率", f.rate("injection")),
    ],
    "online": [
        ("resolution_rate", "rate", _UP, "Resolved", "问题解决率", f.signal("resolution_rate")),
        ("takeover_rate", "rate", _DOWN, "Taken over by a person", "人工接管率", f.signal("takeover_rate")),
        ("correction_rate", "rate", _DOWN, "Corrected by the user", "用户纠正率", f.signal("correction_rate")),
        ("undo_rate", "rate", _DOWN, "Undone", "撤销率", f.signal("undo_rate")),
        ("user_retry_rate", "rate", _DOWN, "Retried by the user", "用户重试率", f.signal("user_retry_rate")),
        ("thumbs_down_rate", "rate", _DOWN, "Thumbs down", "点踩率", f.signal("thumbs_down_rate")),
    ],
    "score": [("score", "rate", _UP, "Score", "综合得分", None)],
}
# fmt: on

METRICS: dict[str, MetricInfo] = {
    name: MetricInfo(name, layer, unit, better, Text(en, zh), formula)
    for layer, rows in _TABLE.items()
    for name, unit, better, en, zh, formula in rows
}
"""Those with a fixed name. `describe` also knows pass^k, pass@k, the parts of latency and users' signals."""

_OF_ALL = ("completion_rate", "error_infra_rate", "ungraded_rate")
"""The metrics of the result layer that are not over the scored trials."""
_LATENCY_PARTS = {
    "model": Text("model", "模型"),
    "tools": Text("all tools", "全部工具"),
    "rest": Text("the rest", "其余"),
}


def trials_needed(name: str) -> int | None:
    """The k of a pass^k or pass@k; None for any other name."""
    match = re.fullmatch(r"pass[\^@]([1-9][0-9]{0,11})", name)
    return int(match[1]) if match else None


def describe(name: str) -> MetricInfo | None:
    """Looks up a metric by name. Returns None if there is no such metric."""
    if name in METRICS:
        return METRICS[name]
    if k := trials_needed(name):
        every = "^" in name
        title = (
            Text(f"All of {k} pass", f"{k} 次全部通过") if every else Text(f"Any of {k} passes", f"{k} 次至少一次通过")
        )
        return MetricInfo(name, "result", "rate", _UP, title, f.passes(k, every=every))
    if match := re.fullmatch(r"(latency_p(50|95|99))\.(model|tools|rest|tool\.(.+))", name, re.DOTALL):
        whole, part = METRICS[match[1]].title, _LATENCY_PARTS.get(match[3]) or Text(match[4], match[4])
        title = Text(f"{whole.en}: {part.en}", f"{whole.zh}：{part.zh}")
        return MetricInfo(name, "system", "seconds", _DOWN, title, f.quantile(f"latency.{match[3]}", int(match[2])))
    if name.startswith(PREFIX) and (signal := name.removeprefix(PREFIX)):
        return MetricInfo(
            name, "online", "number", None, Text(f"Signal {signal}", f"业务信号 {signal}"), f.signal(name)
        )
    return None


def measure(data: Slice, name: str, weights: ScoreWeights) -> Metric:
    """Computes one metric on a slice."""
    if (info := describe(name)) is None:
        return UNKNOWN
    return info.formula(data) if info.formula else _score(data, weights)


def measure_all(data: Slice, weights: ScoreWeights, also: Iterable[str] = ()) -> dict[str, Metric]:
    """Computes every metric that applies to a slice, and also those named in `also`."""
    most = max((counts.trials for counts in data.tasks.values()), default=1) or 1
    ks = sorted({*range(1, min(most, LISTED_K) + 1), most})
    parts = sorted(name.removeprefix("latency") for name in data.series_names if name.startswith("latency."))
    names = dict.fromkeys(
        [
            "pass_rate",
            *(f"pass{sign}{k}" for sign in "^@" for k in ks),
            *METRICS,
            *(f"latency_p{percent}{part}" for part in parts for percent in PERCENTILES),
            *sorted(data.signals),
            *also,
        ]
    )
    layers = list(LAYER_TITLES)
    infos = sorted(filter(None, map(describe, names)), key=lambda info: layers.index(info.layer))
    found = {info.name: info.formula(data) if info.formula else _score(data, weights) for info in infos}
    if data.could_only_fail:
        # Only a crash or a breach got a trace scored, so a rate over the scored traces would say nothing.
        found |= {
            info.name: UNKNOWN for info in infos if info.layer in ("result", "score") and info.name not in _OF_ALL
        }
    return found


def _score(data: Slice, weights: ScoreWeights) -> Metric:
    """The pass rate, times the weighted mean of what a passed trial earns. A failed trial earns nothing."""
    counts, pass_rate = data.total, measure(data, "pass_rate", weights)
    if not pass_rate.value:
        return Metric(pass_rate.value, pass_rate.n)
    if weights.trajectory and not counts.trajectory_credit_n:
        return UNKNOWN
    trajectory = counts.trajectory_credit / (max(counts.trajectory_credit_n, 1) * SCALE)
    system = counts.system_credit / (counts.passes * SCALE)
    earned = weights.result + weights.trajectory * trajectory + weights.system * system
    return Metric(pass_rate.value * earned / (weights.result + weights.trajectory + weights.system), pass_rate.n)
