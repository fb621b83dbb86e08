"""An MCP server with all that the protocol has, in either era, on the test's own event loop.

What begins with `test` is named and shaped as the conformance suite expects.
"""

import asyncio
import contextlib
import json
import socket
from uuid import uuid4

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import PromptsListChanged, ResourceUpdated
from uvicorn import Config

from statelatch_sidecar.gateway.hosts import Host
from statelatch_sidecar.gateway.http_transport import _Uvicorn
from statelatch_sidecar.gateway.messages import TASKS_EXTENSION

PNG = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
WAV = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
PAGE = {"mode": "url", "message": "Sign in.", "url": "https://bank.invalid/", "elicitationId": "1"}
TIME = "2026-01-01T00:00:00Z"
CHOICES = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
SCHEMA_2020 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "In."}}


def form(message, **properties):
    schema = {"type": "object", "properties": properties}
    return "elicitation/create", {"message": message, "requestedSchema": schema}


def sampling(prompt):
    messages = [{"role": "user", "content": text(prompt)}]
    return "sampling/createMessage", {"messages": messages, "maxTokens": 100}


CONTENT = {
    "test_simple_text": [text("Simple.")],
    "test_image_content": [PNG],
    "test_audio_content": [WAV],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Mixed."), PNG, embedded("test://mixed")],
}
# Each of these tools asks a question, and returns the answer as JSON.
QUESTIONS = {
    "test_sampling": lambda prompt: sampling(prompt),
    "test_elicitation": lambda message: form(
        message, username={"type": "string"}, email={"type": "string"}
    ),
    "test_elicitation_sep1034_defaults": lambda: form(
        "Defaults.",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": lambda: form(
        "Enums.",
        untitledSingle=OPTIONS,
        titledSingle={"type": "string", "oneOf": CHOICES},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": OPTIONS},
        titledMulti={"type": "array", "items": {"anyOf": CHOICES}},
    ),
    "ask": lambda method, params: (method, params),
}
OTHER_TOOLS = [
    "test_error_handling",
    "test_tool_with_logging",
    "test_tool_with_progress",
    "json_schema_2020_12_tool",
    "capabilities",
    "change",
    "pay",
    "research",
    "sign_in",
]
PROMPTS = {
    "test_simple_prompt": lambda: [text("Simple.")],
    "test_prompt_with_arguments": lambda arg1, arg2: [text(f"{arg1} and {arg2}")],
    "test_prompt_with_embedded_resource": lambda **given: [embedded(given["resourceUri"])],
    "test_prompt_with_image": lambda: [PNG, text("What is this?")],
}


class Showcase(Server):
    def __init__(self, era, scheme="test"):
        self.bus = InMemorySubscriptionBus()
        super().__init__("showcase", on_subscriptions_listen=ListenHandler(self.bus))
        self.modern, self.scheme = era != "legacy", scheme
        # The method and params of each request that has arrived.
        self.requests = []
        # Once set, it is the error that every request gets.
        self.complaint = None
        # Ends the tasks that are not to ask a question.
        self.finish = asyncio.Event()
        self.wants_roots, self.roots = False, None
        self.resources = {
            f"{scheme}://static-text": {"text": f"From {scheme}."},
            f"{scheme}://static-binary": {"blob": PNG["data"]},
            f"{scheme}://watched-resource": {"text": "Watched."},
        }
        self._tasks, self._subscribed, self._background = {}, set(), set()
        handlers = {
            "tools/list": self._list_tools,
            "tools/call": self._call,
            "resources/list": self._list_resources,
            "resources/templates/list": self._list_templates,
            "resources/read": self._read,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
            "prompts/list": self._list_prompts,
            "prompts/get": self._get_prompt,
            "completion/complete": self._complete,
            "logging/setLevel": self._nothing,
            "tasks/cancel": self._nothing,
            **dict.fromkeys(("tasks/get", "tasks/result", "tasks/update"), self._task),
        }
        for method, handler in handlers.items():
            self.add_request_handler(method, types.RequestParams, self._handler(handler))
        for method in ("notifications/initialized", "notifications/roots/list_changed"):
            self.add_notification_handler(method, types.NotificationParams, self._fetch_roots)
        self.middleware.append(self._around)

    def sent(self, method):
        return [params for each, params in self.requests if each == method]

    def get_capabilities(self, *arguments, **options):
        own = super().get_capabilities(*arguments, **options)
        if self.modern:
            own.extensions = {TASKS_EXTENSION: {}}
        else:
            own.tasks = types.ServerTasksCapability(requests={"tools": {"call": {}}})
        return own

    def _handler(self, handler):
        async def handle(context, _):
            usual = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "public"}
            result = await handler(context, context.params or {})
            return usual | result if self.modern else result

        return handle

    async def _around(self, context, call_next):
        params = context.params or {}
        self.requests.append((context.method, params))
        if self.complaint:
            raise MCPError(types.INTERNAL_ERROR, self.complaint)
        if context.method == "server/discover" and not self.modern:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        if context.method == "tools/call" and params["name"] == "research":
            if not (Host(context).takes_tasks or "task" in params):
                raise MCPError(types.METHOD_NOT_FOUND, "This tool runs only as a task.")
            self._tasks[key := uuid4().hex] = dict(params.get("arguments") or {})
            task = await self._task(context, {"taskId": key})
            return {"resultType": "task", **task} if self.modern else {"task": task}
        return await call_next(context)

    async def _nothing(self, context, params):
        return {}

    async def _fetch_roots(self, context, _):
        host = Host(context, standing=True)
        if self.wants_roots and "roots" in host.capabilities:
            with contextlib.suppress(MCPError):
                self.roots = (await host.ask("roots/list", {}))["roots"]

    async def _list_tools(self, context, params):
        tools = {
            name: {"name": name, "description": name, "inputSchema": {"type": "object"}}
            for name in [*CONTENT, *QUESTIONS, *OTHER_TOOLS]
        }
        tools["json_schema_2020_12_tool"]["inputSchema"] = SCHEMA_2020
        tools["research"]["execution"] = {"taskSupport": "required"}
        return {"tools": list(tools.values()) if self.scheme == "test" else []}

    async def _call(self, context, params):
        host, name, arguments = Host(context), params["name"], params.get("arguments") or {}
        if name in QUESTIONS:
            return await self._asking(context, *QUESTIONS[name](**arguments))
        match name:
            case "test_error_handling":
                return {"content": [text("It failed.")], "isError": True}
            case "test_tool_with_logging":
                for level in ("debug", "info", "info", "error"):
                    await host.log({"level": level, "data": f"At {level}."})
                    await asyncio.sleep(0.02)
            case "test_tool_with_progress":
                for done in (0, 50, 100):
                    await host.progress(done, 100, f"At {done}.")
                    await asyncio.sleep(0.02)
            case "capabilities":
                return {
                    "content": [text(" ".join(sorted(host.capabilities.keys() - {"extensions"})))]
                }
            case "sign_in":
                raise MCPError(types.URL_ELICITATION_REQUIRED, "Sign in.", {"elicitations": [PAGE]})
            case "change":
                await self._change(host, arguments["uri"])
        return {"content": CONTENT.get(name, [text("done")])}

    async def _change(self, host, uri):
        await self.bus.publish(ResourceUpdated(uri))
        await self.bus.publish(PromptsListChanged())
        if not self.modern:
            if uri in self._subscribed:
                await host.notify("notifications/resources/updated", {"uri": uri})
            await host.notify("notifications/prompts/list_changed")

    async def _asking(self, context, method, question):
        params = context.params
        if not self.modern:
            try:
                answer = await Host(context).ask(method, question)
            except MCPError as error:
                return {"content": [text(error.message)], "isError": True}
        elif params.get("requestState") == "the server's own":
            answer = params["inputResponses"]["q"]
        else:
            requests = {"q": {"method": method, "params": question}}
            state = {"inputRequests": requests, "requestState": "the server's own"}
            return {"resultType": "input_required", **state}
        return {"content": [text(json.dumps(answer))]}

    async def _task(self, context, params):
        """A task with `ask` waits for the user's answer, and any other for `finish`."""
        own, unit = self._tasks[params["taskId"]], "Ms" if self.modern else ""
        method, question = form("Which one?", which={"type": "string"})
        if context.method == "tasks/result":
            if "ask" in own:
                return await self._asking(context, method, question)
            return {"content": [text("found")]}
        if context.method == "tasks/update":
            own["answer"] = json.dumps(params["inputResponses"]["q"])
            return {}
        task = {"taskId": params["taskId"], "createdAt": TIME, "lastUpdatedAt": TIME}
        task |= {"status": "working", "statusMessage": "Reading."}
        task |= {f"ttl{unit}": 60_000, f"pollInterval{unit}": 10}
        if context.method == "tools/call":
            return task
        if "answer" in own or ("ask" not in own and self.finish.is_set()):
            result = {"content": [text(own.get("answer", "found"))]}
            return task | {"status": "completed", "result": result}
        if "ask" in own:
            requests = {"q": {"method": method, "params": question}}
            return task | {"status": "input_required", "inputRequests": requests}
        return task

    async def _list_resources(self, context, params):
        """Two to a page."""
        listed = [{"uri": uri, "name": uri, "description": uri} for uri in self.resources]
        if params.get("cursor"):
            return {"resources": listed[2:]}
        return {"resources": listed[:2], "nextCursor": "more"}

    async def _list_templates(self, context, params):
        template = {"name": "data", "uriTemplate": f"{self.scheme}://template/{{id}}/data"}
        return {"resourceTemplates": [template]}

    async def _read(self, context, params):
        uri = params["uri"]
        if uri not in self.resources and "://template/" not in uri:
            raise MCPError(types.INVALID_PARAMS, f"{self.scheme} has no {uri}")
        content = self.resources.get(uri, {"text": f"Data for {uri}"})
        return {"contents": [{"uri": uri, "mimeType": "text/plain", **content}]}

    async def _subscribe(self, context, params):
        change = self._subscribed.discard if "unsub" in context.method else self._subscribed.add
        change(params["uri"])
        return {}

    async def _list_prompts(self, context, params):
        return {"prompts": [{"name": name, "description": name} for name in PROMPTS]}

    async def _get_prompt(self, context, params):
        blocks = PROMPTS[params["name"]](**params.get("arguments") or {})
        messages = [{"role": "user", "content": block} for block in blocks]
        return {"description": self.scheme, "messages": messages}

    async def _complete(self, context, params):
        return {"completion": {"values": [params["argument"]["value"] + self.scheme]}}


@contextlib.asynccontextmanager
async def showcase(era, scheme="test"):
    """Yields the server, whose `url` is on loopback."""
    server = Showcase(era, scheme)
    config = Config(server.streamable_http_app(), lifespan="off", ws="none", log_config=None)
    http = _Uvicorn(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        async with server.session_manager.run():
            serving = asyncio.create_task(http.serve([listener]))
            try:
                yield server
            finally:
                http.should_exit = http.force_exit = True
        await serving
