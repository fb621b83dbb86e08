"""A driver that is a Node.js program, which speaks JSON lines on its standard streams.

The program keeps nothing between runs. It is sent a run, with the scripted model's `steps` and what
the last run `saved`. It calls back for each `tool` and to `ask_user`, whose bodies stay here. It
ends with `done` or `failed`, beside the `requests` that the model got.
"""

import atexit
import functools
import json
import subprocess
from types import SimpleNamespace

from agents.function_schema import function_schema

from statelatch import Approve, NoEffect, _dispatcher
from tests.adapters.drivers.host import Host, Ran


class RunFailed(Exception):
    """The program's run ended with an error, which had this message."""


class NodeHost(Host):
    @classmethod
    def command(cls):
        """Build the program if need be, and return its command line."""
        raise NotImplementedError

    @classmethod
    @functools.cache
    def _process(cls):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(cls.command(), encoding="utf-8", **pipes)
        atexit.register(process.communicate)
        return process

    def connect(self, address, ask_user):
        self._address, self._ask_user, self._timeout_s = address, ask_user, 10
        self._saved, self._seen = None, []

    def set_timeout(self, seconds):
        self._timeout_s = seconds

    def close(self):
        """The program closes its client after each run."""

    @property
    def seen(self):
        return self._seen

    def own_schema(self, function):
        return _described(function)["parameters"]

    def say(self, text, *steps):
        return self._run(text, steps)

    def resume(self, *steps):
        return self._run(None, steps)

    def _run(self, text, steps):
        run = {
            "address": self._address,
            "session_id": self.session_id,
            "timeout_s": self._timeout_s,
            "stream": "streamed" in self.kind,
            "ask_user": self._ask_user is not None,
            "options": self.options,
            "tools": [_described(each) for each in self.functions],
            "say": text,
            "saved": self._saved,
            "steps": steps,
        }
        line = self._exchange(run)
        while "requests" not in line:
            line = self._exchange(self._call(line) if "tool" in line else self._ask(line))
        for request in line["requests"]:
            self.asked.append((request["system"], request["tools"]))
            self._seen = request["messages"]
        if "failed" in line:
            raise RunFailed(line["failed"])
        self._saved = line["done"].pop("saved")
        return Ran(**line["done"])

    def _exchange(self, sent):
        process = self._process()
        print(json.dumps(sent), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    def _call(self, line):
        [function] = [each for each in self.functions if each.__name__ == line["tool"]]
        token = _dispatcher._grant.set(SimpleNamespace(decision_id=line["decision_id"]))
        try:
            return {"result": function(**line["params"])}
        except NoEffect as failure:
            return {"no_effect": str(failure)}
        except Exception as error:
            return {"error": str(error)}
        finally:
            _dispatcher._grant.reset(token)

    def _ask(self, line):
        answer = self._ask_user(SimpleNamespace(**line["ask_user"]))
        if isinstance(answer, Approve):
            return {"answer": {"approve": True, "params": answer.params}}
        return {"answer": answer and {"approve": False, "comment": answer.comment}}


@functools.cache
def _described(function):
    schema = function_schema(function, strict_json_schema=False)
    return {
        "name": schema.name,
        "description": schema.description,
        "parameters": schema.params_json_schema,
    }
