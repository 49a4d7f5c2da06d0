"""Makes mlflow_*.gz. Needs mlflow-skinny, sqlalchemy, alembic, pandas, langchain and langgraph."""

import os
import tempfile

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import agent
import mlflow

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    mlflow.langchain.autolog()
    agent.run({"configurable": {"thread_id": "talk-1"}})
    mlflow.flush_trace_async_logging()
    id = mlflow.get_last_active_trace_id()
    mlflow.set_trace_tag(id, "roadtest.task_id", "refund")
    mlflow.log_feedback(trace_id=id, name="resolved", value=True)
    agent.save("mlflow_trace.json", mlflow.get_trace(id).to_json().replace(folder, "."))
    agent.save("mlflow_search.csv", mlflow.search_traces().to_csv(index=False).replace(folder, "."))
