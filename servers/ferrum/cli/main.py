"""The command group. Commands exit 0 for yes, 1 for no and 2 for a wrong call."""

from importlib import import_module
from keyword import iskeyword

import click
from click.shell_completion import CompletionItem

from ferrum.core.collector import spare_the_collector

spare_the_collector()

# Each command is `command` in the module of its name, loaded only when it is run.
_COMMANDS = {
    "verify": "Check that a change really works, whoever made it.",
    "init": "Find a repository's test command, and start its TASKS.md.",
    "run": "Work the open tasks in a repository's TASKS.md, with any agent.",
    "report": "Show a run's outcomes, evidence and cost.",
    "diff": "Show the work on a task.",
    "merge": "Merge finished tasks, if the merged result passes its tests.",
    "stop": "Stop the runs and workflows that are under way.",
    "team": "Give an issue to a team of agents, and follow it to the merge.",
    "plan": "Have a goal planned for the workers, and show the plan.",
    "approvals": "List what waits for a person's decision.",
    "approve": "Approve a plan, a merge, a document or a prompt.",
    "reject": "Reject one of those, or send it back.",
    "status": "Show the workflows and runs that are under way.",
    "console": "Open the web page that shows what the agents did.",
    "worker": "Do workflow steps and relay jobs, on any machine.",
    "review": "Review Java for security flaws, likely bugs and smells.",
    "demo": "Work a small bundled repository with the local model.",
    "connect": "Add Ferrum to an MCP client, such as Claude Desktop.",
    "disconnect": "Take Ferrum out of an MCP client.",
    "roots": "Add, list or remove the folders that tools may work in.",
    "bundle": "Write an .mcpb extension for Claude Desktop.",
    "doctor": "Try the set-up, and say how to mend what fails.",
    "model": "Pull, list and remove local models, and chat with any model.",
    "memory": "Store, search, forget, export and import memories.",
    "import": "Turn the traces of coding agents into episodes.",
    "export": "Write episodes as ATIF trajectories.",
    "dream": "Learn from episodes: repeated failures, lessons and skills.",
    "lessons": "See what has been learned here, and decide what stays.",
    "kb": "Index your documents, search them, and get cited answers.",
    "persona": "See preferences, prompts and skills, and approve proposals.",
    "graph": "Query, show and export the graph of goals, plans and outcomes.",
    "eval": "Score agents' work, and see whether it improves.",
    "usage": "Sum what model calls used and cost, and set prices.",
    "budget": "Limit what model calls may cost.",
    "payments": "Allow an agent to pay within limits, and verify AP2 mandates.",
    "job": "Run a command in the sandbox; list, show and replay jobs.",
    "relay": "Queue a fetch or a command, and get its result later.",
    "machine": "Keep sandboxes and VMs that last between commands.",
    "allow": "Let a repository's jobs have the network, variables or paths.",
    "mcp": "Serve tools to an MCP client on standard input and output.",
    "serve": "Serve MCP, REST and gRPC on the network.",
    "gateway": "Run an HTTP gateway, which can cap an agent's spend or its tools.",
    "token": "Create, list or revoke the tokens that network callers need.",
    "proto": "Export the protos, for clients in other languages.",
    "tools": "List the tools.",
    "call": "Call one tool and print its result as JSON.",
    "data": "Back up, restore, move, check and prune what Ferrum stores.",
    "daemon": "See or stop the process that holds models and runs.",
    "completion": "Print or install completion for bash, zsh or fish.",
    "uninstall": "Undo the set-up, and say where the data is.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        return import_module(f"ferrum.cli.{module}").command if cmd_name in _COMMANDS else None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        # Click's own would load every command for its help.
        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=_COMMANDS[name]) for name in names] + options

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group("ferrum", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ferrum-platform", prog_name="ferrum")
def main() -> None:
    """Ferrum gives coding agents their tools, and checks that "done" is true."""
