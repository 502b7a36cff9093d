"""Each real Python client reading one answer. The optional ones are imported on use."""

import asyncio

import anthropic
import openai

MESSAGES = [{"role": "user", "content": "Hi"}]


def openai_options(url):
    return {"base_url": f"{url}/v1", "api_key": "dummy", "max_retries": 0}


def openai_client(url):
    return openai.AsyncOpenAI(**openai_options(url))


def anthropic_client(url):
    return anthropic.AsyncAnthropic(base_url=str(url), api_key="dummy", max_retries=0)


def text_of(chunks):
    return "".join(choice.delta.content or "" for each in chunks for choice in each.choices)


async def openai_sync(url):
    def read():
        with openai.OpenAI(**openai_options(url)) as client:
            return text_of(client.chat.completions.create(model="m", messages=[], stream=True))

    return await asyncio.to_thread(read)


async def openai_async(url):
    async with openai_client(url) as client:
        stream = await client.chat.completions.create(model="m", messages=[], stream=True)
        return text_of([each async for each in stream])


async def final_completion(url, **more):
    async with (
        openai_client(url) as client,
        client.chat.completions.stream(model="m", messages=MESSAGES, **more) as stream,
    ):
        return await stream.get_final_completion()


async def openai_helper(url):
    final = await final_completion(url)
    assert final.choices[0].message.role == "assistant" and final.usage.completion_tokens
    return final.choices[0].message.content


async def openai_completions(url):
    async with openai_client(url) as client:
        stream = await client.completions.create(model="m", prompt="Hi", stream=True)
        return "".join([each.choices[0].text async for each in stream])


async def openai_responses(url):
    async with openai_client(url) as client:
        stream = await client.responses.create(model="m", input="Hi", stream=True)
        return "".join([e.delta async for e in stream if e.type == "response.output_text.delta"])


async def final_response(url):
    async with openai_client(url) as client, client.responses.stream(model="m", input="Hi") as s:
        return await s.get_final_response()


async def openai_responses_helper(url):
    return (await final_response(url)).output_text


async def final_message(url):
    async with (
        anthropic_client(url) as client,
        client.messages.stream(model="m", max_tokens=99, messages=MESSAGES) as stream,
    ):
        return await stream.get_final_message()


async def anthropic_helper(url):
    return (await final_message(url)).content[0].text


async def google_genai(url):
    from google import genai

    async with genai.Client(api_key="dummy", http_options={"base_url": str(url)}).aio as client:
        stream = await client.models.generate_content_stream(model="m", contents="Hi")
        return "".join([each.text or "" async for each in stream])


async def google_genai_sync(url):
    from google import genai

    def read():
        with genai.Client(api_key="dummy", http_options={"base_url": str(url)}) as client:
            stream = client.models.generate_content_stream(model="m", contents="Hi")
            return "".join(each.text or "" for each in stream)

    return await asyncio.to_thread(read)


async def ollama_chat(url):
    import ollama

    async with ollama.AsyncClient(str(url)) as client:
        stream = await client.chat("m", MESSAGES, stream=True)
        return "".join([each.message.content async for each in stream])


def bedrock_client(url):
    """boto3 will not send AWS_BEARER_TOKEN_BEDROCK to an http:// address, so it is a header."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1})
    client = boto3.Session().client(
        "bedrock-runtime", "us-east-1", endpoint_url=str(url), config=config
    )
    client.meta.events.register(
        "before-send", lambda request, **_: request.headers.update(Authorization="Bearer dummy")
    )
    return client


async def boto3_converse(url):
    def read():
        messages = [{"role": "user", "content": [{"text": "Hi"}]}]
        events = bedrock_client(url).converse_stream(modelId="m", messages=messages)["stream"]
        deltas = [each["contentBlockDelta"] for each in events if "contentBlockDelta" in each]
        return "".join(each["delta"].get("text", "") for each in deltas)

    return await asyncio.to_thread(read)


async def langchain(url):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", **openai_options(url))
    return "".join([each.text async for each in model.astream("Hi")])
