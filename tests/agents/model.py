"""A mock model that plays one turn: it asks for a shell command, and then it answers.

It decides by the request alone, as a real model would. An agent that lost the command's output is
asked to run it again, and the test then finds that it ran twice.
"""

import json

from stallproxy.dialects.inflate import inflate_start
from stallproxy.mock.server import Mock, Then, head
from stallproxy.upstream.forwarding import encoding_of
from tests.agents.frames import DIALECTS, Reply, anthropic, anthropic_message

# On a busy machine, Qwen Code loses the output of a command that exits at once.
COMMAND = "echo ran >> ran.txt; printf 'mark%s' ed-output; sleep 0.5"
OUTPUT = b"marked-output"
ANSWER = "The command worked and the answer is forty-two."
# What Codex asks ChatGPT's backend before it uses a login.
ACCOUNT = {"id": "account", "plan_type": "plus", "account_routing_override": "NO_CONSTRAINT"}
ACCOUNT["workspace_backend_origin"] = "https://127.0.0.1:9"
SHELL_TOOLS = {
    "exec_command": {"cmd": COMMAND},
    "Bash": {"command": COMMAND, "description": "Leave a mark"},
    "bash": {"command": COMMAND, "description": "Leave a mark"},
    "run_shell_command": {"command": COMMAND, "description": "Leave a mark"},
}


def words(text):
    return [word + " " for word in text.split()]


def tool_names(value):
    """Each dialect nests its tools in another way."""
    if isinstance(value, dict):
        yield value.get("name")
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from tool_names(each)


class Model(Mock):
    """`fault(step, number, frames)` gives the script for the number-th request of a step."""

    def __init__(self, fault=None):
        super().__init__(self._script)
        self.fault = fault
        self.requests = []
        self.steps = []

    def _script(self, visit):
        self.requests.append(visit.http)
        if visit.http.path.endswith("/accounts/check"):
            return [head(200, "application/json"), json.dumps({"accounts": [ACCOUNT]}).encode()]
        dialect = next((d for end, d in DIALECTS.items() if visit.http.path.endswith(end)), None)
        if dialect is None or visit.http.method != "POST":
            return [head(404, "application/json"), b'{"error": {"message": "No such route"}}']
        body = inflate_start(visit.body, encoding_of(visit.http.headers), 2**24)
        request = json.loads(body)
        names = list(tool_names(request.get("tools")))
        tool = next((name for name in SHELL_TOOLS if name in names), None)
        if tool is None:  # A title for the session, or aider, which has no tools.
            return whole(dialect(Reply(words(ANSWER))))
        if OUTPUT in body:
            step, reply = "answer", Reply(words(ANSWER))
        else:
            step, reply = "call", Reply(words("I will run it right now."), tool, SHELL_TOOLS[tool])
        self.steps.append(step)
        if dialect is anthropic and not request.get("stream"):  # Claude Code's second try
            return [head(200, "application/json"), anthropic_message(reply)]
        frames = list(dialect(reply))
        return (self.fault and self.fault(step, self.steps.count(step), frames)) or whole(frames)


def whole(frames):
    return [head(), *(frame for _, frame in frames)]


def split(frames, part):
    """The frames before and after the middle of that part."""
    inside = [index for index, (name, _) in enumerate(frames) if name == part]
    cut = inside[len(inside) // 2] + 1 if inside else 0
    return whole(frames[:cut]), [frame for _, frame in frames[cut:]]


def stall_once(part, step="call"):
    def fault(current, number, frames):
        return [*split(frames, part)[0], Then.FREEZE] if (current, number) == (step, 1) else None

    return fault


def empty_once(step, number, frames):
    return [head()] if (step, number) == ("call", 1) else None


def always_silent(part, seconds):
    def fault(step, number, frames):
        before, after = split(frames, part)
        return [*before, float(seconds), *after] if step == "call" else None

    return fault


def slow(part, seconds):
    """A healthy stream, in which that part takes this long."""

    def fault(step, number, frames):
        if step != "call":
            return None
        pause = seconds / sum(name == part for name, _ in frames)
        paced = ([pause, frame] if name == part else [frame] for name, frame in frames)
        return [head(), *(each for pair in paced for each in pair)]

    return fault
