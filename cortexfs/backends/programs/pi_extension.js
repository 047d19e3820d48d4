// Loaded into PI for one turn. PI asks nobody before it acts, so this sends each tool call to cortexfs.
// A dialog is the only way for an extension to put a question to the process that drives PI.
import { readFileSync } from "node:fs";

const setup = JSON.parse(readFileSync(process.env.CORTEX_PI_SETUP, "utf8"));

async function ask(ctx, question, details) {
  const answer = await ctx.ui.input(`cortexfs:${question}`, JSON.stringify(details));
  if (!answer) throw new Error("The turn has ended.");
  return JSON.parse(answer);
}

export default function (pi) {
  if (setup.provider) pi.registerProvider(setup.name, setup.provider);
  if (setup.server) pi.registerMcpServer(setup.name, setup.server);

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
