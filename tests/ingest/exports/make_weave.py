"""Makes weave_calls.json.gz. Needs weave and langgraph. The real client records; a mock stands for its server."""

import json
import os
from unittest.mock import MagicMock

os.environ |= {"WANDB_ERROR_REPORTING": "false", "WEAVE_PRINT_CALL_LINK": "false", "WEAVE_CAPTURE_CODE": "false"}

import agent
from pydantic_core import to_jsonable_python
from weave.integrations.langchain import WeaveTracer
from weave.trace.context.weave_client_context import set_weave_client_global
from weave.trace.weave_client import WeaveClient

server = MagicMock()
server.call_processor = None
server.obj_create.return_value.digest = server.file_create.return_value.digest = "v1"
client = WeaveClient("team", "shop", server, ensure_project_exists=False)
set_weave_client_global(client)
agent.run({"callbacks": [WeaveTracer()]})
client.future_executor.flush()
calls = {}
for method, side in ((server.call_start, "start"), (server.call_end, "end")):
    for (request,), _ in method.call_args_list:
        fields = to_jsonable_python(request)[side]
        calls.setdefault(fields["id"], {}).update({key: value for key, value in fields.items() if value is not None})
agent.save("weave_calls.json", json.dumps(list(calls.values())))
