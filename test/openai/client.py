"""Checks a server that server_test.go has started, with OpenAI's client for Python."""

import json
import unittest
from typing import Any

import openai

client: Any = openai.OpenAI(_strict_response_validation=True)  # which checks each response against the client's types
TOOLS = [{"function": {"name": "add"}, "type": "function"}]


def user(content: str) -> list[Any]:
    return [{"role": "user", "content": content}]


class Client(unittest.TestCase):
    def test_models(self) -> None:
        self.assertEqual([m.id for m in client.models.list()], ["tiny", "tuned"])
        self.assertEqual(client.models.retrieve("tuned").id, "tuned")

    def test_chat(self) -> None:
        r = client.chat.completions.create(model="tuned", messages=user("Hi"), n=2, logprobs=True, top_logprobs=2)
        c = r.choices[1]
        self.assertEqual((c.message.reasoning_content, c.message.content, c.finish_reason), ("A greeting.", "Hello there.", "stop"))
        self.assertEqual(2 * len(c.logprobs.content), r.usage.completion_tokens)
        cut = client.chat.completions.create(model="tuned", messages=user("Hi"), stop=" there")
        self.assertEqual(cut.choices[0].message.content, "Hello")

    def test_stream(self) -> None:
        *chunks, last = client.chat.completions.create(model="tuned", messages=user("Hi"), stream=True, stream_options={"include_usage": True})
        deltas = [chunk.choices[0].delta for chunk in chunks]
        self.assertEqual("".join(getattr(d, "reasoning_content", "") for d in deltas), "A greeting.")
        self.assertEqual("".join(d.content or "" for d in deltas), "Hello there.")
        self.assertEqual(chunks[-1].choices[0].finish_reason, "stop")
        self.assertEqual(last.usage.total_tokens, last.usage.prompt_tokens + last.usage.completion_tokens)

    def test_tools(self) -> None:
        whole = client.chat.completions.create(model="tuned", messages=user("Add 2"), tools=TOOLS)
        with client.chat.completions.stream(model="tuned", messages=user("Add 2"), tools=TOOLS) as stream:
            streamed = stream.get_final_completion()
        for r in whole, streamed:
            message = r.choices[0].message
            (call,) = message.tool_calls
            self.assertEqual((r.choices[0].finish_reason, call.function.name, json.loads(call.function.arguments)), ("tool_calls", "add", {"x": 2}))
            history = [*user("Add 2"), message, {"role": "tool", "tool_call_id": call.id, "content": "4"}]
            self.assertEqual(client.chat.completions.create(model="tuned", messages=history, tools=TOOLS).choices[0].message.content, "It is 4.")

    def test_completions(self) -> None:
        ask = {"model": "tiny", "prompt": "func main() {", "max_tokens": 8, "temperature": 1, "seed": 3, "logprobs": 1}
        c = client.completions.create(**ask).choices[0]
        self.assertEqual("".join(c.logprobs.tokens), c.text)
        # The client's type for a chunk lacks the null that OpenAI, too, sends as its finish_reason.
        self.assertEqual("".join(chunk.choices[0].text for chunk in openai.OpenAI().completions.create(**ask, stream=True)), c.text)  # type: ignore

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as refusal:
            client.chat.completions.create(model="tuned", messages=user("Hi"), response_format={"type": "json_object"})
        self.assertEqual(refusal.exception.param, "response_format")
        with self.assertRaises(openai.NotFoundError):
            client.chat.completions.create(model="other", messages=user("Hi"))
        with self.assertRaises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


if __name__ == "__main__":
    unittest.main()
