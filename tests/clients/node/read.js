// Reads lines of {client, url} and answers each with {text} or {error}.
import { createInterface } from "node:readline";

import { HttpAgent } from "@ag-ui/client";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { GoogleGenAI } from "@google/genai";
import { streamText } from "ai";
import OpenAI from "openai";
import OlderOpenAI from "openai-6.45";

globalThis.AI_SDK_LOG_WARNINGS = false;
const options = (url) => ({ baseURL: `${url}/v1`, apiKey: "dummy", maxRetries: 0 });

async function aiSdk(model) {
  let text = "";
  const { fullStream } = streamText({ model, prompt: "Hi", maxRetries: 0, onError() {} });
  for await (const part of fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") text += part.text;
  }
  return text;
}

async function responses(client) {
  const final = await client.responses.stream({ model: "m", input: "Hi" }).finalResponse();
  return final.output[0].content[0].text;
}

async function genai(url) {
  let text = "";
  const { models } = new GoogleGenAI({ apiKey: "dummy", httpOptions: { baseUrl: url } });
  for await (const chunk of await models.generateContentStream({ model: "m", contents: "Hi" })) {
    text += chunk.text ?? "";
  }
  return text;
}

async function agent(url) {
  let failure;
  const { newMessages } = await new HttpAgent({ url }).runAgent(
    {},
    { onRunErrorEvent: ({ event }) => void (failure = event) },
  );
  if (failure) throw failure;
  return newMessages[0].content;
}

const clients = {
  "openai chat": (url) =>
    new OpenAI(options(url)).chat.completions.stream({ model: "m", messages: [] }).finalContent(),
  "openai responses": (url) => responses(new OpenAI(options(url))),
  "openai-6.45 responses": (url) => responses(new OlderOpenAI(options(url))),
  "genai gemini": genai,
  "ai chat": (url) => aiSdk(createOpenAI(options(url)).chat("m")),
  "ai responses": (url) => aiSdk(createOpenAI(options(url)).responses("m")),
  "ai anthropic": (url) => aiSdk(createAnthropic(options(url))("m")),
  "ai gemini": (url) => aiSdk(createGoogleGenerativeAI(options(url))("m")),
  "ag-ui agui": (url) => agent(`${url}/agent`),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { client, url } = JSON.parse(line);
  const result = await clients[client](url).then(
    (text) => ({ text }),
    (error) => ({ error: error.message ?? JSON.stringify(error) }),
  );
  process.stdout.write(`${JSON.stringify(result)}\n`);
}
