// A small app on each Node client, written as its manual shows and with its default retries.
// Reads a job a line, and prints a result a line. Each app gives a function that takes the conversation one turn on.
// Its `user` is the body field that names the end user, or {}.
import { createInterface } from "node:readline";

import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { ChatOpenAI } from "@langchain/openai";
import * as agents from "@openai/agents";
import * as ai from "ai";
import * as langchain from "langchain";
import OpenAI from "openai";
import { z } from "zod";

agents.setTracingDisabled(true);
const picked = [];

function pickColour({ thing }) {
  picked.push(thing);
  return "teal";
}

const apiKey = "unused";
const about = { name: "pick_colour", description: "Pick a colour for a thing." };
const schema = z.object({ thing: z.string() });
const definition = { ...about, strict: true, parameters: z.toJSONSchema(schema) };

// The loop that an app on the bare SDK has. With no tool of its own, it never looks at calls.
function byHand({ url, own_tool, user }, complete) {
  const { completions } = new OpenAI({ baseURL: url, apiKey }).chat;
  const tools = own_tool ? [{ type: "function", function: definition }] : undefined;
  const body = { model: "m", messages: [], tools, ...user };
  return async (content) => {
    body.messages.push({ role: "user", content });
    for (;;) {
      const message = await complete(completions, body);
      body.messages.push(message);
      if (!(own_tool && message.tool_calls?.length)) return message.content;
      for (const { id, function: made } of message.tool_calls) {
        body.messages.push({ role: "tool", tool_call_id: id, content: pickColour(JSON.parse(made.arguments)) });
      }
    }
  };
}

const openaiCreate = (job) =>
  byHand(job, async (completions, body) => {
    if (!job.stream) return (await completions.create(body)).choices[0].message;
    const message = { role: "assistant", content: "" };
    for await (const { choices } of await completions.create({ ...body, stream: true })) {
      message.content += choices[0].delta.content ?? "";
      for (const { index, id, function: piece } of (job.own_tool && choices[0].delta.tool_calls) || []) {
        message.tool_calls ??= [];
        message.tool_calls[index] ??= { id, type: "function", function: { name: piece.name, arguments: "" } };
        message.tool_calls[index].function.arguments += piece.arguments;
      }
    }
    return message;
  });

const openaiHelpers = (job) =>
  byHand(job, async (completions, body) =>
    job.stream ? completions.stream(body).finalMessage() : (await completions.parse(body)).choices[0].message,
  );

function runTools({ url, stream, own_tool, user }) {
  const { completions } = new OpenAI({ baseURL: url, apiKey }).chat;
  const runnable = { ...definition, function: pickColour, parse: JSON.parse };
  const tools = own_tool ? [{ type: "function", function: runnable }] : [];
  let history = [];
  return async (content) => {
    const messages = [...history, { role: "user", content }];
    const runner = completions.runTools({ model: "m", messages, tools, stream, ...user });
    const text = await runner.finalContent();
    history = runner.messages;
    return text;
  };
}

const vercel = (modelAt) => ({ url, stream, own_tool, user }) => {
  const tools = own_tool ? { pick_colour: ai.tool({ inputSchema: schema, execute: pickColour }) } : undefined;
  const providerOptions = { openai: user, toolway: user };
  const options = { model: modelAt(url), messages: [], tools, providerOptions, stopWhen: ai.stepCountIs(5) };
  return async (content) => {
    options.messages.push({ role: "user", content });
    let failure;
    // streamText throws nothing by itself.
    const onError = ({ error }) => (failure ??= error);
    const result = stream ? ai.streamText({ ...options, onError }) : await ai.generateText(options);
    if (stream) await result.consumeStream();
    if (failure) throw failure;
    options.messages.push(...(await result.responseMessages));
    return result.text;
  };
};

const chatOpenAI = (baseURL, user) => new ChatOpenAI({ model: "m", apiKey, configuration: { baseURL }, ...user });
const langchainTool = langchain.tool(pickColour, { ...about, schema });

function langchainModel({ url, stream, own_tool, user }) {
  const model = own_tool ? chatOpenAI(url, user).bindTools([langchainTool]) : chatOpenAI(url, user);
  const messages = [];
  return async (content) => {
    messages.push({ role: "user", content });
    for (;;) {
      const chunks = stream ? await Array.fromAsync(await model.stream(messages)) : [await model.invoke(messages)];
      const message = chunks.reduce((whole, chunk) => whole.concat(chunk));
      messages.push(message);
      if (!(own_tool && message.tool_calls.length)) return message.text;
      for (const call of message.tool_calls) messages.push(await langchainTool.invoke(call));
    }
  };
}

function langchainAgent({ url, stream, own_tool, user }) {
  const agent = langchain.createAgent({ model: chatOpenAI(url, user), tools: own_tool ? [langchainTool] : [] });
  let state = { messages: [] };
  return async (content) => {
    const asked = { messages: [...state.messages, { role: "user", content }] };
    if (stream) {
      for await (const [mode, value] of await agent.stream(asked, { streamMode: ["messages", "values"] })) {
        if (mode === "values") state = value;
      }
    } else {
      state = await agent.invoke(asked);
    }
    return state.messages.at(-1).text;
  };
}

function openaiAgent({ url, stream, own_tool, user }) {
  const model = new agents.OpenAIChatCompletionsModel(new OpenAI({ baseURL: url, apiKey }), "m");
  const tools = own_tool ? [agents.tool({ ...about, parameters: schema, execute: pickColour })] : [];
  const agent = new agents.Agent({ name: "assistant", model, tools, modelSettings: { providerData: user } });
  let history = [];
  return async (content) => {
    const result = await agents.run(agent, [...history, agents.user(content)], { stream });
    if (stream) await Promise.all([Array.fromAsync(result), result.completed]);
    history = result.history;
    return result.finalOutput;
  };
}

const APPS = {
  openai: openaiCreate,
  "openai-helpers": openaiHelpers,
  "openai-runTools": runTools,
  "vercel-openai": vercel((baseURL) => createOpenAI({ baseURL, apiKey }).chat("m")),
  "vercel-compatible": vercel((baseURL) => createOpenAICompatible({ name: "toolway", baseURL, apiKey })("m")),
  langchain: langchainModel,
  "langchain-agent": langchainAgent,
  "openai-agents": openaiAgent,
};

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const result = { answers: [], picked, error: null };
  picked.length = 0;
  try {
    const turn = APPS[job.app](job);
    for (const question of job.questions) result.answers.push(await turn(question));
  } catch (failure) {
    result.error = `${failure.constructor.name}: ${failure.message}`;
  }
  console.log(JSON.stringify(result));
}
