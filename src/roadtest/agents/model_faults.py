"""Applies a task's model faults to the requests of one trial."""

import json
from collections import Counter

from roadtest.core.text import Text
from roadtest.models.errors import ModelError
from roadtest.suite.spec.task import Fault, Task
from roadtest.world.context import Clock


class ModelFaults:
    def __init__(self, task: Task, clock: Clock, first_choice: str) -> None:
        self.last_request_failed = False
        """The latest request met an injected error, so an agent that now gives up has met no outage."""
        self._clock, self._first_choice = clock, first_choice
        self._faults = [fault for fault in task.setup.faults if fault.model]
        self._fired: set[int] = set()
        self._requests: Counter[tuple[str, bool]] = Counter()

    def apply(self, model: str, *, is_first_choice: bool) -> str | None:
        """Counts a request, and applies every delay that hits it and then the first other fault.

        Raises ModelError for an error. Returns the text that replaces the model's reply, if there is one.
        """
        self.last_request_failed = False
        self._requests[model, is_first_choice] += 1
        number = self._requests[model, is_first_choice]
        hitting = [
            (index, fault)
            for index, fault in enumerate(self._faults)
            if (is_first_choice if fault.model is True else fault.model == model) and fault.hits(number)
        ]
        for index, fault in sorted(hitting, key=lambda pair: pair[1].delay is None):
            self._fired.add(index)
            if fault.delay is not None:
                self._clock.advance(fault.delay)
            elif fault.error is not None or fault.returns is None:
                self.last_request_failed = True
                raise ModelError(
                    fault.error or "NO_REPLY",
                    Text("injected by the task", "由任务注入"),
                    fault.retry_after,
                    injected=True,
                )
            else:
                value = fault.returns
                return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return None

    def reaches(self, fault: Fault) -> bool:
        """Whether any request went to the model that a fault names."""
        return any(fault.model in (True, model) for model, _ in self._requests)

    def unfired(self) -> list[Text]:
        """Returns a warning for each fault that hit no request."""
        unfired = [fault for index, fault in enumerate(self._faults) if index not in self._fired]
        names = dict.fromkeys(self._first_choice if fault.model is True else fault.model for fault in unfired)
        return [Text(f"the fault on model {name} never fired", f"模型 {name} 上的故障没有触发") for name in names]
