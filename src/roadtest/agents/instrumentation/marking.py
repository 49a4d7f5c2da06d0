"""Marks the functions that a suite names under `tools`, with no edit to the application.

By the time that its module has been imported, a function may be held by a dispatch table, another module or a
framework's tool. So the function object is changed in place, and every holder reaches the mark.
"""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from roadtest.agents.instrumentation import decorator
from roadtest.agents.instrumentation.calls import is_inside_call
from roadtest.agents.instrumentation.decorator import ActiveRouter
from roadtest.core.errors import InputError
from roadtest.core.matchers import matcher_problems
from roadtest.core.modules import load_object
from roadtest.core.text import Text
from roadtest.suite.spec.world import ToolSpec

Function = Callable[..., Any]
Mark = Callable[[Function], Function]

_HELD_AS = ("func", "coroutine", "function", "fn", "async_fn")
"""The attributes in which the tool objects of LangChain, pydantic-ai and others hold their functions."""
_OPTIONS = {"writes", "idempotent", "idempotency_key", "handoff", "cost_usd"}
_REDIRECT = """
def enclosing({cells}):
    {define} redirected(*args, __roadtest_call, **kwargs):
        if False: [{cells}]
        return {wait} __roadtest_call(*args, **kwargs)
    return redirected
"""
"""A function can take other code only if that has as many free variables, so this is compiled for each."""


class SuiteMarks:
    """The suite's marks in one worker. Raises InputError if a function cannot be marked."""

    def __init__(self, tools: Mapping[str, ToolSpec], folder: Path) -> None:
        self._modules: dict[str, tuple[Any, Any]] = {}
        """By tool: the module that it was named in, and that module's `__spec__`, which a reload replaces."""
        self.targets: dict[str, Any] = {}
        """By tool: what the suite names."""
        self.files: set[str] = set()
        """The source files of those functions."""
        self._seen_modules = 0
        self._copied: set[str] = set()
        marked_as: dict[Any, str] = {}
        for name, spec in tools.items():
            if spec.function is None:
                continue
            try:
                target = load_object(spec.function, folder)
                identity = (id(target.__self__), target.__func__) if inspect.ismethod(target) else id(target)
                if marked_as.setdefault(identity, name) != name:
                    raise InputError(f"it is also the function of the tool {marked_as[identity]!r}")
                layers = [
                    layer for each in functions_of(target) for layer in layers_of(getattr(each, "__func__", each))
                ]
                sources = [layer.__code__.co_filename for layer in layers[-1:]]
                _mark(target, name, spec)
            except (InputError, TypeError) as error:
                raise InputError(f"`tools.{name}.function`: {spec.function} cannot be marked: {error}") from None
            module = sys.modules[_module_name(spec.function)]
            self._modules[name] = module, module.__spec__
            self.targets[name] = target
            self.files.update(os.path.realpath(file) for file in (*sources, module.__file__) if file)
        for name, tool in ActiveRouter.marked.items():
            for _, problem in matcher_problems(tool.fails_when):
                raise InputError(f"`fails_when` of the tool {name}: {problem}")

    def gaps(self, *, used_child: bool) -> Iterator[Text]:
        """Yields each reason why a call may have gone to an unmarked copy of a function."""
        if used_child:
            yield Text(
                "the agent used another Python process, where the suite's `function` marks do not apply; "
                "use @roadtest.tool there",
                "智能体使用了另一个 Python 进程，套件中的 `function` 标记在那里不生效；请改用 @roadtest.tool",
            )
        self._find_copies()
        for name in sorted(self._copied):
            yield Text(
                f"the module of {name} was loaded twice, and only one copy is marked; name it as the agent imports it",
                f"{name} 所在的模块被加载了两次，只有一份带有标记；请按智能体导入它的方式书写模块名",
            )

    def _find_copies(self) -> None:
        """Notes the tools whose module was reloaded, or imported again under another name."""
        for name, (module, spec) in self._modules.items():
            if module.__spec__ is not spec or sys.modules.get(module.__name__) is not module:
                self._copied.add(name)
        if len(sys.modules) == self._seen_modules:
            return
        self._seen_modules = len(sys.modules)
        for other in list(sys.modules.values()):
            file = vars(other).get("__file__") if inspect.ismodule(other) else None
            for name, (module, _) in self._modules.items() if file else ():
                if other is not module and file == vars(module).get("__file__"):
                    self._copied.add(name)


def expected_files(tools: Mapping[str, ToolSpec], folder: Path) -> list[str]:
    """Returns the files in which the suite's functions may be, without importing them."""
    paths = [folder / _module_name(spec.function).replace(".", "/") for spec in tools.values() if spec.function]
    return [os.path.realpath(f"{path}{ending}") for path in paths for ending in (".py", "/__init__.py")]


def _module_name(function: str) -> str:
    return function.rpartition(":")[0].removesuffix(".py").replace("/", ".")


def _mark(target: Any, name: str, spec: ToolSpec) -> None:
    """Marks every function through which `target` can run."""
    mark: Mark = decorator.tool(name=name, **spec.model_dump(include=_OPTIONS, exclude_none=True))
    if isinstance(target, functools.partial):
        _mark_partial(target, mark)
        return
    functions = functions_of(target)
    if not functions and callable(getattr(target, "on_invoke_tool", None)):
        functions, mark = functions_of(target.on_invoke_tool), functools.partial(_mark_json_handler, mark)
    if not functions:
        raise InputError(f"it is a {type(target).__name__}; name a function written in Python, or a framework's tool")
    for function in functions:
        layers = list(layers_of(getattr(function, "__func__", function)))
        decorated = [key for key, tool in ActiveRouter.marked.items() if tool.function in layers[1:]]
        if decorated and name not in decorated:
            raise InputError(f"@roadtest.tool already marks it, as {decorated[0]!r}")
        if inspect.isgeneratorfunction(layers[-1]) or inspect.isasyncgenfunction(layers[-1]):
            raise InputError("it is a generator, so a call has no result to record")
        for depth, layer in enumerate(() if decorated else layers):
            if inspect.iscoroutinefunction(layers[-1]) and not inspect.iscoroutinefunction(layer):
                continue  # it may return before the tool has run
            bound = MethodType(layer, function.__self__) if inspect.ismethod(function) else layer
            _mark_function(bound, functools.partial(_mark_inner, mark, name) if depth else mark)


def layers_of(function: Any) -> Iterator[FunctionType]:
    """Yields a function and those that it decorates. A decorator may have registered one of them in a table."""
    while inspect.isfunction(function):
        yield function
        is_redirected = "__roadtest_call" in (function.__kwdefaults__ or ())
        function = getattr(vars(function)["__wrapped__"] if is_redirected else function, "__wrapped__", None)


def _mark_inner(mark: Mark, name: str, function: Function) -> Function:
    """Marks a decorated function for the calls that have not come through a marked layer around it."""
    marked = mark(function)
    return lambda *args, **kwargs: (function if is_inside_call(name) else marked)(*args, **kwargs)


def functions_of(target: Any) -> list[Any]:
    """Finds the Python functions and methods that a callable or a framework's tool runs."""
    if inspect.isfunction(target) or (inspect.ismethod(target) and inspect.isfunction(target.__func__)):
        return [target]
    if isinstance(target, type | functools.partial):
        return []
    if hasattr(target, "on_invoke_tool"):  # the OpenAI Agents SDK
        return functions_of(getattr(target, "__wrapped__", None)) if hasattr(target, "__wrapped__") else []
    if held := [each for name in _HELD_AS if callable(each := getattr(target, name, None))]:
        return [function for each in held for function in functions_of(each)]
    own = [name for name in ("_run", "_arun") if inspect.ismethod(getattr(target, name, None))]
    if methods := [getattr(target, name) for name in own if getattr(target, name).__qualname__ != f"BaseTool.{name}"]:
        return methods
    return [target.__call__] if callable(target) and inspect.ismethod(target.__call__) else []


def _mark_function(target: Any, mark: Mark) -> None:
    """Marks a function, or a method for the calls on the one object or class that it is bound to."""
    function: FunctionType = getattr(target, "__func__", target)
    original = copy_function(function)
    if not inspect.ismethod(target):
        redirect(function, original, mark(original))
        return
    owner: Any = target.__self__

    def call(this: Any, /, *args: Any, **kwargs: Any) -> Any:
        if this is owner:
            return marked(*args, **kwargs)
        if isinstance(owner, type) and isinstance(this, type) and issubclass(this, owner):
            return mark(MethodType(original, this))(*args, **kwargs)
        return original(this, *args, **kwargs)

    marked = mark(MethodType(original, owner))
    redirect(function, original, call)


def _mark_partial(target: Any, mark: Mark) -> None:
    """Marks a `functools.partial` alone, and not its function. The arguments that it fixes are not recorded."""
    original = functools.partial(target.func, *target.args, **target.keywords)

    def call(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await original(*args, **kwargs)

    signature = inspect.signature(original)
    free = [each for each in signature.parameters.values() if each.name not in target.keywords]
    if not any(each.kind is each.VAR_KEYWORD for each in free):  # a caller may still override a fixed one
        free.append(inspect.Parameter("overrides", inspect.Parameter.VAR_KEYWORD))
    function: Any = acall if inspect.iscoroutinefunction(original) else call
    function.__signature__ = signature.replace(parameters=free)
    target.__setstate__((mark(function), (), {}, {**vars(target), "__signature__": signature}))


def _mark_json_handler(mark: Mark, handler: Function) -> Function:
    """Marks a hand-built tool of the Agents SDK, whose function takes a context and the arguments as JSON text."""

    async def invoke(context: Any, text: str) -> Any:
        async def run(**_: Any) -> Any:
            return await handler(context, text)

        try:
            args = json.loads(text or "{}")
        except ValueError:
            args = None
        return await mark(run)(**args if isinstance(args, dict) else {"input": text})

    mark(lambda **_: None)  # the tool counts as marked before its first call
    return invoke


def copy_function(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    return copy


def redirect(function: FunctionType, original: FunctionType, call: Function) -> None:
    """Makes `function` pass its calls to `call`. To introspection it still looks like `original`."""
    cells = [f"cell{number}" for number in range(len(function.__code__.co_freevars))]
    define, wait = ("async def", "await") if inspect.iscoroutinefunction(function) else ("def", "")
    source = _REDIRECT.format(cells=", ".join(cells), define=define, wait=wait)
    names: dict[str, Any] = {}
    exec(compile(source, "<roadtest>", "exec"), names)
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "__roadtest_call": call}
    function.__code__ = names["enclosing"](*cells).__code__
    vars(function)["__wrapped__"] = original
