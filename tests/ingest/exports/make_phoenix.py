"""Makes phoenix_*. Needs arize-phoenix, openinference-instrumentation-langchain and langgraph."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import agent
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from phoenix.client import Client

with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    port = free.getsockname()[1]
url = f"http://127.0.0.1:{port}"
# Phoenix's gRPC receiver listens on every interface, so it is left out.
SERVE = """
import sys
from phoenix.server.grpc_server import GrpcServer
async def skip(*_): pass
GrpcServer.__aenter__ = GrpcServer.__aexit__ = skip
from phoenix.server.main import main
sys.argv[1:] = ["serve"]
main()
"""


def wait_for(ask):
    for _ in range(180):
        with suppress(Exception):
            if found := ask():
                return found
        time.sleep(1)
    raise TimeoutError


with tempfile.TemporaryDirectory() as folder:
    settings = {"HOST": "127.0.0.1", "PORT": str(port), "WORKING_DIR": folder}
    settings |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    env = os.environ | {f"PHOENIX_{key}": value for key, value in settings.items()}
    server = subprocess.Popen([sys.executable, "-c", SERVE], env=env)
    try:
        client = Client(base_url=url)
        wait_for(client.projects.list)
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
        LangChainInstrumentor().instrument(tracer_provider=provider)
        agent.run({"metadata": {"thread_id": "talk-1", "roadtest.task_id": "refund"}})
        provider.shutdown()
        wait_for(
            lambda: any(not span.get("parent_id") for span in client.spans.get_spans(project_identifier="default"))
        )
        agent.save("phoenix_spans.json", json.dumps(client.spans.get_spans(project_identifier="default")))
        table = client.spans.get_spans_dataframe(project_identifier="default")
        agent.save("phoenix_table.csv", table.to_csv(index=False))
        table.to_parquet(Path(__file__).with_name("phoenix_table.parquet"), compression="zstd")
    finally:
        server.terminate()
        server.wait()
