"""The arguments and options that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

SuiteArgument = Annotated[str, Argument(metavar="SUITE", help="A suite file, or its folder.", show_default=False)]
RunArgument = Annotated[str, Argument(metavar="RUN", help="An id, a name, `latest` or `baseline`.")]
SuiteOption = Annotated[str | None, Option("--suite", metavar="SUITE", help="A suite file, or its folder.")]
AgentOption = Annotated[str | None, Option("--agent", help="Its name, if the suite has several; or module:function.")]
NameOption = Annotated[str | None, Option("--name", help="A name to find the run by.")]
TierOption = Annotated[Literal["smoke", "full", "extended"] | None, Option("--tier", help="By default, full.")]
TagOption = Annotated[list[str] | None, Option("--tag", help="Only tasks with this tag. Repeat for any of several.")]
TaskOption = Annotated[list[str] | None, Option("--task", help="Only this task. May be repeated.")]
ConcurrencyOption = Annotated[int | None, Option("--concurrency", help="Trials in flight at once; by default 8.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
LangOption = Annotated[Literal["en", "zh"], Option("--lang", envvar="ROADTEST_LANG", help="The report's language.")]
