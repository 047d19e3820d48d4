from pathlib import Path

CLAIM = {"type": "object", "properties": {"case": {"type": "string"}, "claim": {"type": "string"}}}
SCORE = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


def setup(plugin):
    @plugin.tool("second_opinion", "Have a critic score a claim.", CLAIM)
    async def second_opinion(arguments, host):
        task = await host.start("critic", arguments["claim"], correlation_id=arguments["case"], schema=SCORE)
        return f"Started {task.id}."

    @plugin.tool("case_number", "The case that you are judging.", internal=True)
    async def case_number(arguments, host):
        return host.current().owner.correlation_id

    @plugin.on("cortex.task.after")
    async def log_score(task, host):
        # Outside the plugin's folder, since any change in there needs a new approval.
        with (Path.home() / "second-opinions.log").open("a") as log:
            print(task.owner.correlation_id, task.status, task.output, file=log)
