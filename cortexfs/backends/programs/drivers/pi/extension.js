// Loaded into PI for one turn. PI asks nobody before it acts, so this sends each tool call to cortexfs.
// A dialog is the only way for an extension to put a question to the process that drives PI.
import { readFileSync } from "node:fs";
import { getBuiltinModels, getBuiltinProviders } from "@earendil-works/pi-ai/providers/all";

const setup = JSON.parse(readFileSync(process.env.CORTEX_PI_SETUP, "utf8"));

async function ask(ctx, question, details) {
  const answer = await ctx.ui.input(`cortexfs:${question}`, JSON.stringify(details), { signal: ctx.signal });
  if (!answer) throw new Error("The turn has ended.");
  return JSON.parse(answer);
}

// The entry for the model at the profile's host, else its maker's, for which a gateway may stand.
function listedModel() {
  const entries = getBuiltinProviders()
    .flatMap((provider) => getBuiltinModels(provider))
    .filter(({ id, api }) => id === setup.chosen.id && api === setup.provider.api);
  return (
    entries.find(({ baseUrl }) => URL.parse(baseUrl)?.hostname === setup.host) ??
    entries.find(({ provider }) => provider === "anthropic" || provider === "openai")
  );
}

function recordedModel() {
  const { name, reasoning, thinkingLevelMap, input, contextWindow, maxTokens, compat } =
    listedModel() ?? setup.assumed;
  // Another model that stood in on the provider's side would have no known price.
  const { allowedFallbackModels, ...habits } = compat ?? {};
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const model = { name, reasoning, thinkingLevelMap, input, contextWindow, maxTokens, cost, compat: habits };
  return { ...model, ...setup.chosen };
}

// Gemini 3 refuses a request in which the first call of a reply has no signature.
function signed(message) {
  if (!message.tool_calls?.length || message.reasoning_details) return message;
  const [first, ...others] = message.tool_calls;
  return { ...message, tool_calls: [{ extra_content: setup.signature, ...first }, ...others] };
}

export default function (pi) {
  if (setup.provider) pi.registerProvider(setup.name, { ...setup.provider, models: [recordedModel()] });
  if (setup.server) pi.registerMcpServer(setup.name, setup.server);
  if (setup.signature) {
    pi.on("before_provider_request", ({ payload }) => ({ ...payload, messages: payload.messages.map(signed) }));
  }

  pi.registerTool({
    ...setup.shell,
    executionMode: "sequential",
    async execute(id, input, _signal, _onUpdate, ctx) {
      const { text, isError } = await ask(ctx, "run", { id, input });
      if (isError) throw new Error(text);
      return { content: [{ type: "text", text }], details: {} };
    },
  });

  pi.on("tool_call", async ({ toolCallId: id, toolName: name, input }, ctx) => {
    if (name === setup.shell.name || name.startsWith(`mcp__${setup.name}__`)) return;
    const { refusal } = await ask(ctx, "permit", { id, name, input });
    if (refusal) return { block: true, reason: refusal };
  });

  // Until this arrives, cortexfs does not know that the gate above is in place.
  pi.on("session_start", (_event, ctx) => {
    const subscription = Boolean(ctx.model && ctx.modelRegistry.isUsingOAuth(ctx.model));
    ctx.ui.setStatus("cortexfs", subscription ? "subscription" : "api");
  });
}
