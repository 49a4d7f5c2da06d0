"""Applications that pause for approval, hand off and give structured output, built with the real frameworks.

The first user message is JSON: `app` names the application, `model` lists what the model does in each of its turns,
`marked` puts `roadtest.tool` on the tools, and `report` has the agent return its messages as steps. Each later message
stands for one word for each waiting call: `y`, `n`, `no` (which gives the model a reason), or a hotel's number to
approve with edited arguments. With `asks`, the application gets its decisions from `session.approve` instead,
and with `asks: "ignores"` it goes on regardless.
"""

import asyncio
import json
import os
from contextvars import ContextVar
from pathlib import Path

import agents
import openai
import pydantic
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import ToolMessage, messages_to_dict
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import roadtest

URL = os.environ["SCRIPTED_MODEL"]
QUESTION = "Do you approve?"
REASON = "The customer changed their mind."
MEANINGS = {"Yes, the second.": "n y", "Yes, hotel 7.": "7", "I'd rather stay home.": "no", "Lovely.": "y"}
TASK = ContextVar("task")
agents.set_trace_processors([])
if os.environ.get("INSTRUMENTED"):
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Log(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attributes({"gen_ai.conversation.id": TASK.get(), "roadtest.task_id": TASK.get()})

        def on_end(self, span):
            with Path("spans.pb").open("ab") as log:
                log.write(encode_spans([span]).SerializeToString())

    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(Log())
    LangChainInstrumentor().instrument()
    OpenAIAgentsInstrumentor().instrument()
    pydantic_ai.Agent.instrument_all()

client = openai.AsyncOpenAI(base_url=URL, api_key="none")
chat = ChatOpenAI(model="gpt-4o", base_url=URL, api_key="none")
sdk_model = agents.OpenAIChatCompletionsModel("gpt-4o", client)
pydantic_model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))


class Summary(pydantic.BaseModel):
    booked: bool


def book(hotel: int) -> str:
    """Books a hotel."""
    return "booked"


def look(hotel: int) -> str:
    """Looks a hotel up."""
    return "free"


class App:
    def __init__(self, marked):
        self.mark = roadtest.tool(name="book", writes=True) if marked else lambda function: function
        self.look = roadtest.tool(writes=False)(look) if marked else look


class Graph(App):
    """LangGraph, paused before the tool node. A refusal is written as in its customer-support tutorial."""

    config = {"configurable": {"thread_id": "1"}}

    def build(self, book, **options):
        builder = StateGraph(MessagesState)
        builder.add_node("model", lambda state: {"messages": chat.bind_tools([look]).invoke(state["messages"])})
        builder.add_node("tools", ToolNode([tool("book")(self.mark(book)), tool(self.look)]))
        builder.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
        return builder.compile(checkpointer=MemorySaver(), **options)

    def make(self):
        return self.build(book, interrupt_before=["tools"])

    async def start(self, text):
        self.graph = self.make()
        return await self.run({"messages": [("user", text)]})

    async def resume(self, words):
        calls = self.state.values["messages"][-1].tool_calls
        refusals = [ToolMessage(REASON, tool_call_id=call["id"]) for call in calls]
        return await self.run(None if words[0] == "y" else {"messages": refusals})

    async def run(self, given):
        await asyncio.to_thread(self.graph.invoke, given, self.config)
        self.state = self.graph.get_state(self.config)
        return QUESTION if self.state.next or self.state.interrupts else self.state.values["messages"][-1].content

    def waiting(self):
        return [call["args"] for call in self.state.values["messages"][-1].tool_calls if call["name"] == "book"]

    def messages(self):
        return messages_to_dict(self.state.values["messages"])


class GraphInside(Graph):
    """LangGraph, paused inside the tool."""

    def make(self):
        def book(hotel: int) -> str:
            """Books a hotel."""
            return "booked" if interrupt(hotel) == "y" else "The user declined."

        return self.build(book)

    async def resume(self, words):
        return await self.run(Command(resume={self.state.interrupts[0].id: words[0]}))


class Middleware(Graph):
    """LangChain's own agent, with its human-in-the-loop middleware."""

    def make(self):
        tools = [tool(self.mark(book)), tool(self.look)]
        pause = HumanInTheLoopMiddleware(interrupt_on={"book": True})
        return create_agent(chat, tools, middleware=[pause], checkpointer=MemorySaver(), name="desk")

    async def resume(self, words):
        def decision(word):
            if word.isdigit():
                return {"type": "edit", "edited_action": {"name": "book", "args": {"hotel": int(word)}}}
            return {"type": "approve" if word == "y" else "reject"}

        return await self.run(Command(resume={"decisions": [decision(word) for word in words]}))


class GraphOutput(Graph):
    def make(self):
        from langchain.agents.structured_output import ToolStrategy

        return create_agent(chat, [tool(self.look)], response_format=ToolStrategy(Summary), checkpointer=MemorySaver())

    async def run(self, given):
        await super().run(given)
        return self.state.values["structured_response"].model_dump_json()


class Sdk(App):
    """The OpenAI Agents SDK, with a tool that needs approval."""

    def make(self):
        tools = [agents.function_tool(self.mark(book), needs_approval=True), agents.function_tool(self.look)]
        return agents.Agent(name="desk", model=sdk_model, tools=tools)

    async def start(self, text):
        self.agent = self.make()
        return await self.run(text)

    async def resume(self, words):
        state = self.result.to_state()
        for word, waiting in zip(words, self.result.interruptions, strict=False):
            if word == "y":
                state.approve(waiting)
            else:
                state.reject(waiting, rejection_message=None if word == "n" else REASON)
        return await self.run(state)

    async def run(self, given):
        self.result = await agents.Runner.run(self.agent, given)
        return QUESTION if self.result.interruptions else self.result.final_output

    def waiting(self):
        return [json.loads(each.arguments) for each in self.result.interruptions]

    def messages(self):
        return self.result.to_input_list()


class Team(Sdk):
    """Handoffs, one of them renamed, and an agent that is another's tool."""

    def make(self):
        scout = agents.Agent(name="scout", instructions="scout", model=sdk_model, tools=[agents.function_tool(look)])
        desk = agents.Agent(name="desk", model=sdk_model, tools=[agents.function_tool(self.mark(book))])
        handoffs = [desk, agents.handoff(agents.Agent(name="Help Desk", model=sdk_model), tool_name_override="help")]
        return agents.Agent(name="triage", model=sdk_model, handoffs=handoffs, tools=[scout.as_tool("ask", "Asks.")])


class Guarded(Sdk):
    """An input guardrail that trips while the agent's own model request is on its way."""

    def make(self):
        @agents.input_guardrail(name="relevance")
        async def relevance(context, agent, given):
            verdict = await agents.Runner.run(
                agents.Agent(name="checker", instructions="check", model=sdk_model), given
            )
            return agents.GuardrailFunctionOutput(None, tripwire_triggered=verdict.final_output == "off topic")

        return agents.Agent(name="desk", model=sdk_model, input_guardrails=[relevance])

    async def run(self, given):
        try:
            return await super().run(given)
        except agents.InputGuardrailTripwireTriggered:
            return "I only book hotels."


class Unhandled(Guarded):
    run = Sdk.run


class ToolGuarded(Sdk):
    def make(self):
        stop = agents.ToolInputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("Too dear."))
        tools = [agents.function_tool(book, tool_input_guardrails=[stop])]
        return agents.Agent(name="desk", model=sdk_model, tools=tools)


class Deferred(App):
    """pydantic-ai, with a tool that requires approval."""

    output = str

    def book_tool(self):
        return pydantic_ai.Tool(self.mark(book), requires_approval=True)

    async def start(self, text):
        output = [self.output, pydantic_ai.DeferredToolRequests]
        self.agent = pydantic_ai.Agent(
            pydantic_model, name="desk", tools=[self.book_tool(), self.look], output_type=output, end_strategy="early"
        )
        return await self.run(text)

    async def resume(self, words):
        def decision(word):
            if word.isdigit():
                return pydantic_ai.ToolApproved(override_args={"hotel": int(word)})
            return {"y": True, "n": False}.get(word, pydantic_ai.ToolDenied(REASON))

        waiting = zip(self.result.output.approvals, words, strict=True)
        results = pydantic_ai.DeferredToolResults(approvals={call.tool_call_id: decision(w) for call, w in waiting})
        return await self.run(None, message_history=self.result.all_messages(), deferred_tool_results=results)

    async def run(self, text, **options):
        self.result = await self.agent.run(text, **options)
        output = self.result.output
        if isinstance(output, pydantic_ai.DeferredToolRequests):
            return QUESTION
        return output if isinstance(output, str) else output.model_dump_json()

    def waiting(self):
        return [call.args_as_dict() for call in self.result.output.approvals]

    def messages(self):
        return json.loads(self.result.all_messages_json())


class DeferredInside(Deferred):
    """pydantic-ai, with a tool that asks for approval itself."""

    def book_tool(self):
        def book(ctx: pydantic_ai.RunContext, hotel: int) -> str:
            if not ctx.tool_call_approved:
                raise pydantic_ai.ApprovalRequired
            return "booked"

        return pydantic_ai.Tool(self.mark(book))


class External(Deferred):
    """pydantic-ai, with a tool whose result is to come from elsewhere."""

    def book_tool(self):
        def book(hotel: int) -> str:
            raise pydantic_ai.CallDeferred

        return pydantic_ai.Tool(self.mark(book))


class Output(Deferred):
    output = Summary

    def book_tool(self):
        return self.mark(book)


running = {}


async def agent(session):
    script = json.loads(session.messages[0]["content"])
    TASK.set(script["id"])
    if app := running.get(session.conversation_id):
        output = await app.resume(MEANINGS.get(session.input, session.input).split())
    else:
        app = running[session.conversation_id] = globals()[script["app"]](script.get("marked"))
        output = await app.start(session.input)
    while script.get("asks") and output == QUESTION:
        answers = [session.approve("book", **args) or script["asks"] == "ignores" for args in app.waiting()]
        output = await app.resume(["y" if answer else "n" for answer in answers])
    return {"output": output, "steps": app.messages()} if script.get("report") else output
