"""Chat frames to build scripts from."""

from stallproxy.dialects.payload import sse
from stallproxy.mock.samples import chat_chunk as chunk

PATH = "/v1/chat/completions"
REQUEST = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
TOOLS = {"tools": [{"type": "function", "function": {"name": "add", "parameters": {}}}]}


def say(words, **more):
    return chunk({"content": words}, **more)


def think(words, **more):
    return chunk({"reasoning": words}, **more)


def call(arguments, name=None):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    opening = {"id": "call_1", "type": "function"} if name else {}
    return chunk({"tool_calls": [{"index": 0, "function": function, **opening}]})


def choice(index, delta, finish=None):
    return chunk({}, choices=[{"index": index, "delta": delta, "finish_reason": finish}])


def spent(tokens, **more):
    usage = {"prompt_tokens": 3, "completion_tokens": tokens, "total_tokens": 3 + tokens}
    return chunk({}, choices=[], usage=usage | more)


def upstream_error(code, message="The provider's own words"):
    return sse({"error": {"message": message, "code": code}})


ROLE = chunk({"role": "assistant", "content": ""})
STOP = chunk({}, "stop")
DONE = b"data: [DONE]\n\n"
COMMENT = b": stallproxy\n\n"
PING = b": ping\n\n"
WHOLE = ROLE + say("Good") + say(" day") + STOP + DONE
