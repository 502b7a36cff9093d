"""Each real Python client making one call with no stream. The optional ones are imported on use."""

import asyncio

from tests.clients.readers import (
    MESSAGES,
    anthropic_client,
    bedrock_client,
    openai_client,
    openai_options,
)


async def openai_chat(url, timeout=20):
    async with openai_client(url) as client:
        completion = await client.chat.completions.create(
            model="m", messages=MESSAGES, timeout=timeout
        )
    return completion.choices[0].message.content


async def openai_completions(url):
    async with openai_client(url) as client:
        return (await client.completions.create(model="m", prompt="Hi")).choices[0].text


async def openai_responses(url, timeout=20):
    async with openai_client(url) as client:
        return (await client.responses.create(model="m", input="Hi", timeout=timeout)).output_text


async def anthropic_messages(url, timeout=20):
    async with anthropic_client(url) as client:
        message = await client.messages.create(
            model="m", max_tokens=99, messages=MESSAGES, timeout=timeout
        )
    return message.content[0].text


async def langchain_invoke(url, timeout=20):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", timeout=timeout, **openai_options(url))
    return (await asyncio.to_thread(model.invoke, "Hi")).text


async def google_genai(url):
    from google import genai

    async with genai.Client(api_key="dummy", http_options={"base_url": str(url)}).aio as client:
        return (await client.models.generate_content(model="m", contents="Hi")).text


async def ollama_chat(url):
    import ollama

    async with ollama.AsyncClient(str(url)) as client:
        return (await client.chat("m", MESSAGES)).message.content


async def boto3_converse(url):
    def call():
        messages = [{"role": "user", "content": [{"text": "Hi"}]}]
        return bedrock_client(url).converse(modelId="m", messages=messages)

    return (await asyncio.to_thread(call))["output"]["message"]["content"][0]["text"]
