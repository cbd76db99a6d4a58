"""A code agent of smolagents works over three cells. Prints its answer and what it was shown."""

import json

from e2b import Template
from smolagents import ChatMessage, CodeAgent, Model

CELLS = [
    "import getpass\nnumbers = [first, 30]\nprint('running as', getpass.getuser())",
    "numbers[2]",
    "final_answer({'total': sum(numbers), 'padding': 'x' * 4000})",
]


class Scripted(Model):
    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>\n{CELLS.pop(0)}\n</code>")


# It needs Pillow and NumPy, and the sealed network has no index that pip could get them from.
Template.build(Template().from_image("data"), "code-interpreter-v1")
with CodeAgent(tools=[], model=Scripted(), executor_type="e2b", verbosity_level=-1,
               max_steps=3) as agent:
    answer = agent.run("Add 30 to first.", additional_args={"first": 12})
    shown = [f"{step.observations} {step.error}" for step in agent.memory.steps[1:]]
print(json.dumps({"answer": answer, "shown": shown}))
