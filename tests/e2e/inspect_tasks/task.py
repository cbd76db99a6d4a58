"""A task whose mock model uses Inspect's own tools. It prints what became of each sample."""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from glovebox.inspect_sandbox import GloveboxConfig

MODEL = "mockllm/model"
STEPS = [("bash", {"command": "echo $(cat given) $(whoami) $PWD $COLOUR old >/tmp/answer"}),
         ("text_editor", {"command": "str_replace", "path": "/tmp/answer", "old_str": "old",
                          "new_str": "new"})]


def act(messages, *_):
    done = sum(message.role == "tool" for message in messages)
    output = (ModelOutput.for_tool_call(MODEL, *STEPS[done]) if done < len(STEPS)
              else ModelOutput.from_content(MODEL, "Done."))
    output.usage = ModelUsage()  # or Inspect would fetch a tokenizer
    return output


@scorer(metrics=[accuracy()])
def answered():
    async def score(state, target):
        return Score(value=1, answer=await sandbox().read_file("/tmp/answer"),
                     explanation=str([message.error for message in state.messages
                                      if message.role == "tool" and message.error]))
    return score


config = json.loads(sys.argv[1])
spec = SandboxEnvironmentSpec("glovebox",
                              GloveboxConfig(**config) if isinstance(config, dict) else config)
samples = [Sample(input="Answer.", files={"given": name}, setup="test ! -e /tmp/answer")
           for name in ("first", "second")]
task = Task(samples, solver=[use_tools(bash(), text_editor()), generate()], scorer=answered(),
            sandbox=spec)
(log,) = eval(task, model=get_model(MODEL, custom_outputs=act), display="none")
log = read_eval_log(log.location)
print(json.dumps({"error": log.error and log.error.traceback, "answers": [
    (score.answer, score.explanation)
    for sample in log.samples or [] for score in sample.scores.values()]}))
