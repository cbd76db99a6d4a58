"""A deep agent writes a program, mends it and runs it. Prints what its model was shown."""

import json

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_e2b import E2BSandbox

PATH = "/home/user/total.py"
CALLS = [
    ("write_file", {"file_path": PATH, "content": "print('total', max([12, 30]))\n"}),
    ("execute", {"command": "python3 total.py"}),
    ("edit_file", {"file_path": PATH, "old_string": "max", "new_string": "sum"}),
    ("execute", {"command": "python3 total.py"}),
]


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


replies = [AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"c{i}"}])
           for i, (name, arguments) in enumerate(CALLS)]
with Sandbox.create() as sandbox:
    agent = create_deep_agent(model=Scripted(responses=[*replies, AIMessage("mended")]),
                              backend=E2BSandbox(sandbox=sandbox))
    messages = agent.invoke({"messages": ["Add 12 and 30."]})["messages"]
print(json.dumps({"answer": messages[-1].content,
                  "shown": [message.text for message in messages if message.type == "tool"]}))
