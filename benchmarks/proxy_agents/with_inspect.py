"""The timed agent under Inspect's agent bridge, which takes the model's name as the signal, and refuses streams."""

import timed
from inspect_ai import Task, eval
from inspect_ai.agent import agent, agent_bridge
from inspect_ai.dataset import Sample


@agent
def bridged():
    async def execute(state):
        async with agent_bridge(state) as bridge:
            print(await timed.latency(model="inspect", measures=["call"]))
            return bridge.state

    return execute


task = Task(dataset=[Sample(input="latency")], solver=bridged())
(log,) = eval(task, model="openai-api/local/gpt-4o", model_base_url=timed.PROVIDER, display="none", log_dir="logs")
assert log.status == "success", log.error
