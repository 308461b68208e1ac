// Runs inside a session's CLI. mod.py writes it out, after the constants that it uses.

let count = 0;

async function tellCost($, event) {
  const { cost } = await $.session.usage();
  const reading = { event, conversation: await $.session.id(), total: cost?.usd };
  const name = `${Date.now()}-${String(count++).padStart(9, "0")}`;
  await $.fs.write(`${READINGS}/${name}`, JSON.stringify(reading));
}

export function register(on) {
  // The CLI has by now looked for commands and mentions, and only in the stand-in.
  on("prompt.submit", async ($, e, next) =>
    next(e.text.trim() === STAND_IN ? { ...e, text: await $.fs.read(PROMPT) } : e),
  );
  on("session.start", async ($, e, next) => {
    await tellCost($, "start");
    return next(e);
  });
  on("turn.start", async ($, e, next) => {
    const goesOn = e.text.startsWith("<task-notification>");
    await tellCost($, e.agentId ? "other" : goesOn ? "turn_again" : "turn");
    return next(e);
  });
  on("turn.complete", async ($, e, next) => {
    await tellCost($, e.agentId ? "other" : "turn_end");
    return next(e);
  });
  // The CLI writes its transcript before Stop hooks. With any mod loaded, the last message misses
  // that by a moment, and every reply would wait 0.1 s for the next write.
  on("classic.Stop", async ($, e, next) => {
    await $.clock.sleep(2);
    return next(e);
  });
  on("command.run", { command: "compact" }, async ($, e, next) => {
    await tellCost($, "other");
    const compacted = await next(e);
    await tellCost($, "other");
    return compacted;
  });
  on("session.end", async ($, e, next) => {
    await tellCost($, "turn_end");
    return next(e);
  });
}
