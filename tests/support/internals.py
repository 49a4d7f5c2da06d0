"""Every private name that a test uses, so that moving a module changes this file alone.

Prefer the command line and the public API. A test imports any other name of roadtest's from here, which
tests/docs/test_pages.py checks.
"""
# ruff: noqa: F401

from roadtest.agents.merge import merge_returned_steps
from roadtest.agents.model import _aliases
from roadtest.agents.remote.server import Endpoint
from roadtest.agents.replies import UnreadableAnswer, read_reply, read_text
from roadtest.analysis import (
    Analysis,
    Options,
    build_baseline,
    build_report,
    first_divergence,
    gate_problems,
    sample_size_warnings,
)
from roadtest.analysis.counts import count_loops
from roadtest.analysis.estimates import SingleUnits, all_of, clustered, percentile, wilson
from roadtest.analysis.metrics import METRICS, describe
from roadtest.analysis.obligations import broken, decide, still_open
from roadtest.analysis.online import TrafficFilter, online_report
from roadtest.analysis.ranking import pass_counts, rank_reports
from roadtest.analysis.sequential import Rate, quantile_evidence, rate_evidence
from roadtest.analysis.significance import BREAK_ALPHA, Stratum, detectable_drop, stratified_test
from roadtest.analysis.suspects import FreshTrials, Suspects, is_suspect
from roadtest.analysis.traffic import Period
from roadtest.core import jsonio, lazy
from roadtest.core.commands import trial_command
from roadtest.core.diff import Change, apply, diff
from roadtest.core.errors import Problem, Unevaluable
from roadtest.core.escape import code_block, code_span, one_line, prose
from roadtest.core.files import MAX_FILE_BYTES, atomic_write
from roadtest.core.jsonio import dumps, loads
from roadtest.core.lazy import Frozen, LazyDict, snapshot
from roadtest.core.matchers import OPERATORS, Answer, args_matcher, compare, explain, matcher_problems, matches
from roadtest.core.matchers.pairing import pair
from roadtest.core.paths import parse_path, parse_scope
from roadtest.core.questions import asks
from roadtest.core.redaction import remove_personal
from roadtest.core.registry import Registry
from roadtest.core.run import Run, Selection, TaskInfo
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text, verbatim
from roadtest.core.threads import run_coroutine
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Ending, Origin, StateRecord, StepError, Usage, usage_of
from roadtest.core.trial import VERDICTS, Attempt, CheckResult, Facts, Finding, trial_id
from roadtest.core.values import (
    MAX_DEPTH,
    MISSING,
    as_written,
    canonical,
    is_failure_result,
    loose_key,
    merge_patch,
    plain,
    same,
    show,
)
from roadtest.grading import CheckDependencies, Evidence, Judgement, evaluate, grade, hard_cases
from roadtest.grading.judge.cache import JudgeCache
from roadtest.grading.judge.model import ModelJudge
from roadtest.grading.judge.prompts import judge_version
from roadtest.grading.judge.replies import JudgeVerdict, read_preference, read_verdict
from roadtest.models.client import Model, ModelCallHooks, ask, check_model
from roadtest.models.codecs import CODECS
from roadtest.models.errors import ModelError, completion_of, culprit_of_exception, retry_after
from roadtest.models.exchange import Outcome
from roadtest.models.rate_limit import RateLimiter
from roadtest.production.guard import guard
from roadtest.production.live import spans
from roadtest.production.live.receiver import Receiver, Timing
from roadtest.production.review.calibrate import calibrate_run
from roadtest.production.review.cells import escaped, unescaped
from roadtest.production.review.figures import Item, agreement, kappa, length_bias
from roadtest.production.review.label_sheets import (
    Imported,
    import_labels,
    read_labels,
    write_labels,
)
from roadtest.production.review.preference import prefer
from roadtest.production.review.queue import Answer as QueueAnswer
from roadtest.production.review.queue import Queue, Share
from roadtest.production.triage.commands import promote, propose_task, triage
from roadtest.production.triage.redaction import KEY_VARIABLE, Redactor, intake_redactor, key_path, redaction_key
from roadtest.release.history import prune, report_of
from roadtest.release.suite_validation import open_suite
from roadtest.runner.config import ExecutionOptions, PoolConfig, RunConfig
from roadtest.runner.controller import RunStarted
from roadtest.runner.engine import Engine, TrialFinished
from roadtest.runner.journal import Journal, JournalWriter
from roadtest.runner.journal_folder import JournalFolder
from roadtest.runner.merging import merge
from roadtest.runner.plans import make_plan, plan_trials
from roadtest.runner.probes import commands
from roadtest.runner.probes.bisect_search import MAX_TRIALS, Search
from roadtest.runner.probes.commands import AgentOptions, audit, contracts, load, sweep
from roadtest.runner.probes.load import Limits, LoadSettings
from roadtest.runner.probes.sweep import SweepSettings
from roadtest.runner.running import start_run
from roadtest.runner.scheduler import FixedTrials, Scheduler
from roadtest.store import Store, StoredTrial, database, schema
from roadtest.store.database import store_url
from roadtest.store.live import reading
from roadtest.store.reviewers import Reviewer, rename
from roadtest.store.schema import blobs, metadata
from roadtest.store.search import SearchIndex
from roadtest.suite.documents import parse
from roadtest.suite.dump import dump_tasks
from roadtest.suite.places import ProblemLog
from roadtest.suite.schema import json_schema
from roadtest.suite.sheets import MAX_UNPACKED_BYTES, read_sheet
from roadtest.suite.spec.agents import GatewaySpec
from roadtest.suite.spec.checks import CHECK_KINDS, Check
from roadtest.suite.spec.models import JudgeCheck, JudgeSpec, ModelSpec, Price
from roadtest.suite.spec.suite import Gates, Pattern, SuiteSpec
from roadtest.suite.spec.task import Reference, ReferenceCall, Task
from roadtest.suite.spec.world import CannedResult, DatabaseSpec, McpSpec, ToolSpec, WorldSpec
from roadtest.traces import formats, gaps, scan
from roadtest.traces.formats import IMPORTERS
from roadtest.traces.messages import openai_chat, read_messages
from roadtest.traces.messages.neutral import SystemMessage, ToolCall, ToolMessage, UserMessage
from roadtest.traces.outcomes import Options as OutcomesOptions
from roadtest.traces.outcomes import error_of
from roadtest.traces.reading import read_paths
from roadtest.traces.spans import Span, decode_otlp, has_root, links_of, trace_of, traces_from_spans
from roadtest.traces.spans.otlp import read_otlp
from roadtest.traces.spans.span import SpanEvent
from roadtest.traces.steps import read_steps
from roadtest.ui.cli import main
from roadtest.ui.cli.app import COMMANDS
from roadtest.ui.cli.starters import write_suite
from roadtest.ui.report import figures
from roadtest.ui.report.audit_pages import audit_page, contracts_page
from roadtest.ui.report.comparison_pages import comparison_page, history_page, ranking_page
from roadtest.ui.report.criteria import requirements
from roadtest.ui.report.formats import REPORT_FORMATS, write_format
from roadtest.ui.report.html import Links, environment, write_page
from roadtest.ui.report.html.page import MAX_TRACES
from roadtest.ui.report.markdown import render_markdown
from roadtest.ui.report.notify.message import compose
from roadtest.ui.report.notify.send import send_notifications
from roadtest.ui.report.prometheus import render_prometheus
from roadtest.ui.report.run_pages import comment_page, run_page, trial_page
from roadtest.ui.report.stress_pages import load_page, sweep_page
from roadtest.ui.report.terminal import print_page
from roadtest.ui.report.view import trial_path
from roadtest.ui.server.app import address, listen, open_site, server_for
from roadtest.ui.server.site import Settings
from roadtest.ui.server.viewer import background, search
from roadtest.world.gateway import Gateway, Request
from roadtest.world.loading import LoadedWorld
from roadtest.world.mcp_server import result_of
from roadtest.world.recorder import Recorder, TrialStopped
from roadtest.world.replay import replay
from roadtest.world.state import JsonState, end_state
from roadtest.world.suite_loading import expand_env, load_suite
