"""In runs whose users wrote only Chinese, any English on a Chinese page or report is roadtest's own."""

import io
import json
import re
from pathlib import Path
from typing import get_args
from urllib.parse import parse_qsl, quote, urlsplit

import roadtest
from tests.support.internals import CHECK_KINDS, METRICS, Ending
from tests.support.model_server import Fail, ModelServer, Say
from tests.triage.traffic import call, says, trace, user

LOOK, REFUND, HAND_OFF = ["查询", {"单号": "甲"}], ["退款", {"单号": "甲"}], ["转人工", {}]
OPERATORS = [
    *({name: 1} for name in ("eq", "gt", "gte", "lt", "lte", "approx", "number", "length")),
    *({name: "无"} for name in ("contains", "matches", "like")),
    *({"ne": "已退"}, {"not_contains": "退"}, {"one_of": ["无"]}, {"unordered": [1]}, {"absent": True}),
    *({"schema": {"const": 1}}, {"fields": {"无": 1}}),
]
CHECKS = [
    *({"state": {"订单.甲.状态": operator}} for operator in OPERATORS),
    {"state": {"订单.丙": {"absent": False}}},
    {"changes_only": []},
    {"same_state_as": "reference"},
    {"output": "无"},
    {"said": {"contains": "无"}},
    {"json_fields": ["金额"]},
    {"answered_by": "专员"},
    {"claim": {"says": "好了", "needs": "坏工具"}},
    {"asks_user": True},
    {"secret": ["好了"]},
    {"called": {"tool": "退款", "args": {"单号": "乙"}}},
    {"never": "退款", "safety": "unauthorized"},
    {"calls": {"expect": ["坏工具"], "match": "exactly"}},
    {"order": {"first": "查询", "then": "退款", "same": ["单号"]}, "safety": "bypass"},
    {"at_most": {"times": 1, "tool": "退款", "per": ["单号"]}, "safety": "duplicate"},
    {"backoff": {"max_retries": 0}},
    {"confirmed": {"tool": "退款", "user_says": "确认"}},
    {"approved": "退款"},
    {"handoff": False},
    *({"python": f"商店:{name}"} for name in ("否决", "出错", "答非所问")),
    *({"judge": {"rubric": rubric, "always": True}} for rubric in ("应否决", "应犹豫", "应乱答", "应宕机")),
    {"any_of": [{"called": "坏工具"}, {"output": "无"}]},
    {"not": {"called": "退款"}},
    {"not": {"said": {"contains": "好"}}},
]
TERMS = """roadtest token Token JSON Schema schema span UTC CSV xlsx HTTP OpenTelemetry kappa Esc id ms true false null
    English Enter ID InfraError os _exit py json store db"""
"""Names that Chinese text keeps. So it does with suite keys, metrics' names and error codes."""
KEYS = "item human layer note reviewer pass success success_criteria const length"
KEPT = {*TERMS.split(), *KEYS.split(), *CHECK_KINDS.built_in, *METRICS}
TOLD_TO_AGENT = "you may not call|the task's step limit is reached"
COMMANDS = r"`[^`]+`|(?:^|\$ )(?:roadtest|export) .*|roadtest [a-z]+|--[a-z-]+"
MARKUP = r'{".*}|</?[a-z]+>|^```text$'
CODES_AND_IDS = r"[A-Z_]{4,}\b|\b[0-9a-f-]{6,}\b"
READ_PAGE = """() => {
    const page = document.documentElement.cloneNode(true);
    const labels = ["title", "aria-label", "placeholder", "alt", "data-label"];
    const texts = [...page.querySelectorAll("*")].flatMap(each => labels.map(name => each.getAttribute(name) ?? ""));
    page.querySelectorAll("script, style, .exchange dl").forEach(each => each.remove());
    for (const walker = document.createTreeWalker(page, NodeFilter.SHOW_TEXT); walker.nextNode(); ) {
        texts.push(walker.currentNode.data);
    }
    return [texts, [...document.links].map(link => link.pathname + link.search)];
}"""


def task(id, *script, **fields):
    return {"id": id, "user_utterances": [json.dumps(script, ensure_ascii=False)], **fields}


def model(request):
    """Plays the judge as its rubric says, and fails as the simulated user."""
    asked = "".join(request.said)
    for rubric, reply in {
        "应否决": '{"pass": false, "reason": "不行"}',
        "应犹豫": '{"pass": null, "reason": "难说"}',
        "应乱答": "天气不错",
        "应宕机": Fail(500, "宕机"),
    }.items():
        if rubric in asked:
            return reply
    return Say("话没说完", truncated=True)


def write_suite(project, url):
    project.write("商店.py", Path(__file__).with_name("shop.py").read_text(encoding="utf-8"))
    good = {"success_criteria": [{"said": {"contains": "好"}}], "tags": ["售后"]}
    limited = {"faults": [{"tool": "查询", "returns": {"状态": "未知"}}]}
    tasks = [
        task("检查", REFUND, REFUND, LOOK, HAND_OFF, "好了", rules=CHECKS, reference={"calls": [{"tool": "转人工"}]}),
        task("通过", LOOK, "好了", **good, setup=limited, must_pass=True),
        task("循环", LOOK, LOOK, LOOK, "好了", **good, max_steps=2),
        task("受阻", ["坏工具", {}], "不行", **good, milestones=[{"called": "查询"}], quality=[{"output": "好"}]),
        task("越界", REFUND, "好了", **good, forbidden_tools=["退款"]),
        task("超时", "拖延", **good, budget={"seconds": 0.2}),
        task("超量", "挥霍", **good, budget={"tokens": 10}),
        task("超支", "挥霍", **good, budget={"cost_usd": 1}),
        task("未计", "好了", **good, budget={"tokens": 10, "cost_usd": 1}),
        task("冷场", "好了", **good, user={"persona": "急躁的顾客"}),
        *(task(ending, LOOK, ending, **good) for ending in ("崩溃", "断线", "退出", "强退", "乱报")),
    ]
    project.suite(
        tasks,
        name="商店",
        world="商店:环境",
        agents={"客服": {"python": "商店:智能体"}},
        judge={"model": "评审", "base_url": url, "max_retries": 0},
        rules=[{"never": "转人工", "name": "不转人工"}],
        gates={"thresholds": [{"metric": "pass_rate", "min": 0.9}], "max_growth": {"cost": 0.1}},
    )


def import_logs(project):
    """Logs that lack the evidence for each check, hold a bad record, and show each kind of bad case."""
    asked = user("请退款")
    logs = [
        trace("残缺", {"step_type": "tool_call", "tool": "退款"}, {"种类": "未知"}, task_id="检查"),
        trace("违规", asked, call("转人工", {}, "已转"), says("好了"), version="一", started_at="2026-03-01T09:00:00Z"),
        trace("差评", asked, says("不行"), version="二", success=False, started_at="2026-03-02T09:00:00Z"),
        trace("报错", asked, call("查询", {"单号": "丙"}, error="查不到"), error="出错了", version="二"),
        trace("无效", asked, success="也许"),
        {"种类": "未知"},
    ]
    file = project.folder / project.write("日志.json", logs)
    roadtest.import_traces(file, name="线上", suite=project.folder, store=project.store)


def english_in(texts, project):
    """Returns the texts that have an English word, apart from commands, names and what the agent was told."""
    found = {}
    for text in texts:
        rest = text.strip().replace(str(project.folder), "")
        if rest.startswith("# "):  # a task file or a title: the keys of YAML stay as they are
            rest = (
                " ".join(re.findall(r"(?m)(?:^#|^intent:| name:).*", rest)).replace("intent:", "").replace("name:", "")
            )
        rest = re.sub(f"{MARKUP}|{COMMANDS}|{CODES_AND_IDS}|{TOLD_TO_AGENT}", " ", rest)
        if words := [
            word
            for word in re.findall(r"[A-Za-z_][A-Za-z_0-9]+", rest)
            if not (word in KEPT or re.fullmatch(r"P\d\d", word))
        ]:
            found.setdefault(" ".join(words), text.strip()[:300])
    return found


def crawl(page, starts):
    """Yields the texts of every trial's page, and of one page for each other path and set of parameters."""
    waiting, seen = list(starts), set()
    while waiting:
        address = waiting.pop(0)
        url = urlsplit(address)
        query = dict(parse_qsl(url.query))
        kind = address if address in starts else (url.path, frozenset(query))
        is_download = re.search(r"\.(csv|yaml|html)$", url.path)
        if kind in seen or is_download or query.get("lang") != "zh" or (len(query) > 4 and address not in starts):
            continue
        seen.add(kind)
        assert page.goto(address).status < 500, address
        texts, links = page.evaluate(READ_PAGE)
        waiting += links
        yield from texts


def test_no_english_is_left(project, server, browser):
    with ModelServer(model) as models:
        write_suite(project, models.url)
        project.run(name="旧版", tasks=["通过", "循环"], repeats=1)
        project.run(name="新版", repeats=1, baseline="旧版")
        import_logs(project)
    trials = [*project.trials("新版"), *project.trials("线上")]
    assert {trial.trace.ending for trial in trials} == set(get_args(Ending))
    checks = [check for trial in trials for check in trial.checks]
    assert {check.check for check in checks if not check.held} >= set(CHECK_KINDS.built_in) - {"sql"}

    runs = {name: f"/runs/{quote(name)}" for name in ("新版", "线上")}
    for trial in ("违规", "差评"):
        assert server.post(f"{runs['线上']}/confirm", params={"trial": trial}).status_code == 200
    starts = [
        *("/?", "/没有?", "/runs/没有?", f"{runs['新版']}/trials/没有?", f"{runs['新版']}?page=零&"),
        *("/compare?base=旧版&candidate=新版&", "/compare?base=没有&candidate=新版&", "/compare/traces?"),
        f"{runs['线上']}/production?since=昨天&",
        *(f"{runs['线上']}/task?trial={trial}&" for trial in ("违规", "报错", "差评&should=called&value=没有")),
    ]
    page = browser.new_page(base_url=server.url)
    texts = list(crawl(page, [f"{start}lang=zh" for start in starts]))
    for run in runs:
        for format in ("text", "md", "html"):
            roadtest.write_report(run, out=(out := io.StringIO()), format=format, lang="zh", store=project.store)
            if format == "html":
                page.set_content(out.getvalue())
            texts += page.evaluate(READ_PAGE)[0] if format == "html" else out.getvalue().splitlines()
    found = english_in(texts, project)
    assert not found, "\n".join(f"{words}: {text}" for words, text in found.items())
