"""A world and an agent whose every name and word is Chinese. Copied into the scratch project as 商店.py."""

import contextlib
import ctypes
import json
import os
import sys
import time

from roadtest import Context, InfraError, ToolError, World

环境 = World(state={"订单": {"甲": {"状态": "已付"}, "乙": {"状态": "已付"}}})


class 故障(Exception):
    pass


@环境.tool
def 查询(ctx: Context, 单号: str) -> dict:
    """查询订单。"""
    if 单号 not in ctx.state["订单"]:
        raise ToolError("NOT_FOUND", "没有这个订单")
    return ctx.state["订单"][单号]


@环境.tool(writes=True)
def 退款(ctx: Context, 单号: str) -> dict:
    """退款。"""
    ctx.state["订单"][单号]["状态"] = "已退"
    return {"状态": "已退"}


@环境.tool(handoff=True)
def 转人工(ctx: Context) -> str:
    """转人工。"""
    return "已转"


@环境.tool
def 坏工具(ctx: Context) -> str:
    """总是出错。"""
    raise 故障("坏了")


def 抛出(error):
    raise error


结局 = {
    "崩溃": lambda: 抛出(故障("出错了")),
    "断线": lambda: 抛出(InfraError("索引不可用")),
    "退出": lambda: sys.exit(3),
    "强退": lambda: os._exit(3),
    "段错误": lambda: ctypes.string_at(0),
    "拖延": lambda: time.sleep(2),
    "挥霍": lambda: {"output": "好了", "total_tokens": 900, "cost_usd": 2},
    "乱报": lambda: {"output": "好了", "steps": [{"step_type": "tool_call"}]},
}


def 智能体(session):
    """Its input is a list of calls, each a tool and its arguments, and then its answer or a key of `结局`."""
    *calls, last = json.loads(session.input)
    for tool, args in calls:
        with contextlib.suppress(ToolError):
            session.call(tool, **args)
    return 结局[last]() if last in 结局 else last


def 否决(trace, before, after):
    return False


def 出错(trace, before, after):
    raise 故障("检查坏了")


def 答非所问(trace, before, after):
    return 7
