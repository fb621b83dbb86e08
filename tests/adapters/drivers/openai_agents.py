"""The driver for the OpenAI Agents SDK."""

import asyncio
import json

from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from statelatch.openai_agents import guard, review_id
from tests.adapters.drivers.host import Host, Ran


def agents_step(step):
    if isinstance(step, str):
        return [assistant_message(step)]
    return [function_call(name, args, call_id="1") for name, args in step]


class AgentsHost(Host):
    interrupts_again = runs_later_calls = False

    def connect(self, address, ask_user):
        super().connect(address, ask_user)
        self.session = self.runner.run(self.client.open_session(self.session_id))
        self.tools = [function_tool(each) if callable(each) else each for each in self.functions]
        self.history, self.agent_options = [], {}

    @property
    def seen(self):
        items = self.model.calls[-1].input
        contents = [item.get("content", item.get("output", "")) for item in items]
        return [each if isinstance(each, str) else each[0]["text"] for each in contents]

    def own_schema(self, function):
        return function_tool(function).params_json_schema

    def say(self, text, *steps):
        given = [*self.history, {"role": "user", "content": text}]
        return self.runner.run(self._run(self._agent(steps), given))

    def resume(self, *steps, approve=True, always=False):
        """From the saved text of the state, with a new agent, as after a restart."""
        agent = self._agent(steps)
        state = self.runner.run(RunState.from_string(agent, self.saved))
        for interruption in state.get_interruptions():
            (state.approve if approve else state.reject)(interruption, always)
        return self.runner.run(self._run(agent, state))

    def _agent(self, steps):
        self.model = ScriptedModel([agents_step(step) for step in steps])
        agent = Agent("clerk", model=self.model, tools=self.tools, **self.agent_options)
        return self.runner.run(guard(agent, self.session, **self.options))

    async def _run(self, agent, given):
        config = RunConfig(tracing_disabled=True)
        if "streamed" in self.kind:
            result = Runner.run_streamed(agent, given, run_config=config)
            async for _ in result.stream_events():
                await asyncio.sleep(0)
        else:
            result = await Runner.run(agent, given, run_config=config)
        for call in self.model.calls:
            shown = {
                each.name: {"description": each.description, "parameters": each.params_json_schema}
                for each in call.tools
            }
            self.asked.append((call.system_instructions, shown))
        self.history = json.loads(json.dumps(result.to_input_list()))
        results = [item["output"] for item in self.history if "output" in item]
        if not result.interruptions:
            return Ran(result.final_output, results, None)
        [interruption] = result.interruptions
        self.saved = result.to_state().to_string()
        return Ran(None, results, review_id(interruption))
