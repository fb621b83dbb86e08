import subprocess
import sys


def test_the_client_needs_no_framework_and_each_adapter_names_its_extra():
    code = """
import importlib, sys
sys.modules.update(dict.fromkeys(["langchain", "langgraph", "agents", "pydantic", "pydantic_ai"]))
from statelatch import Subscriber
for name in ("langgraph", "openai_agents", "pydantic_ai"):
    try:
        importlib.import_module(f"statelatch.{name}")
    except ModuleNotFoundError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    for line, extra in zip(said, ["langgraph", "openai-agents", "pydantic-ai"], strict=True):
        assert f"`statelatch-client[{extra}]`" in line
