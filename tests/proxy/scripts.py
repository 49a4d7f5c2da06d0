"""The scripted model of the proxy's tests, and their tasks."""

from tests.support.model_server import Say

DONE = {"output": {"contains": "Done"}}
ANY_CLERK = {"python": "clerks:any_clerk"}


def planned(request):
    """For the message `AGENT ORDER look refund+delete`, calls `look`, then the other two at once, and says Done."""
    steps = [step for said in request.said for step in [*said.split()[2:], None]][:-1]
    order, made = request.said[0].split()[1], len(request.calls)
    for step in filter(None, steps):
        if made <= 0:
            return Say(calls=[(tool, {"order": order}) for tool in step.split("+")], reasoning=f"about {step}")
        made -= len(step.split("+"))
    return "Done."


def task(agent, plan, id=None, **fields):
    id = id or agent
    return {"id": id, "user_utterances": [f"{agent} {id} {plan}"], "success_criteria": [DONE], **fields}


def faults(*listed):
    return {"faults": list(listed)}


def ran(project, order):
    """The agent's own tools that really ran for an order."""
    lines = (project.folder / "ran.txt").read_text().splitlines()
    return [line.split()[0] for line in lines if line.split()[1] == order]


def last_request(model, order):
    return [each for each in model.requests if each.body.get("model") and each.said[0].split()[1:2] == [order]][-1]


def seen_by_model(model, order):
    """Each call in the model's last request about an order, with its result."""
    request = last_request(model, order)
    return [(tool, dict(request.answers)[id]) for id, tool in request.calls]


def outcomes(trial):
    return [(call.tool, call.error and call.error.code) for call in trial.trace.calls]


def model_steps(trial):
    return [step for step in trial.trace.steps if type(step).__name__ == "ModelStep"]
