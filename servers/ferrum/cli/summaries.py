"""Every command, under what a user wants to do. Help and completion need load no more than this."""

GROUPS = {
    "Check a change": {
        "verify": "Check that a change really works, whoever made it.",
        "review": "Review Java for security flaws, likely bugs and smells.",
        "demo": "Work a small bundled repository with the local model.",
    },
    "Work tasks": {
        "run": "Work the open tasks in a repository's TASKS.md, with any agent.",
        "init": "Find a repository's test command, and start its TASKS.md.",
        "report": "Show a run's outcomes, evidence and cost.",
        "diff": "Show the work on a task.",
        "merge": "Merge finished tasks, if the merged result passes its tests.",
        "stop": "Stop the runs and workflows that are under way.",
    },
    "Lead a team": {
        "team": "Give an issue to a team of agents, and follow it to the merge.",
        "plan": "Have a goal planned for the workers, and show the plan.",
        "status": "Show the workflows and runs that are under way.",
        "approvals": "List what waits for a person's decision.",
        "approve": "Approve a plan, a merge, a document or a prompt.",
        "reject": "Reject one of those, or send it back.",
        "worker": "Do workflow steps and relay jobs, on any machine.",
        "console": "Open the web page that shows what the agents did.",
    },
    "Remember": {
        "memory": "Store, search, forget, export and import memories.",
        "kb": "Index your documents, search them, and get cited answers.",
        "persona": "See preferences, prompts and skills, and approve proposals.",
        "graph": "Query, show and export the graph of goals, plans and outcomes.",
    },
    "Learn and measure": {
        "import": "Turn the traces of coding agents into episodes.",
        "dream": "Learn from episodes: repeated failures, lessons and skills.",
        "lessons": "See what has been learned here, and decide what stays.",
        "eval": "Score agents' work, and see whether it improves.",
        "export": "Write episodes as ATIF trajectories.",
    },
    "Models and money": {
        "model": "Pull, list and remove local models, and chat with any model.",
        "usage": "Sum what model calls used and cost, and set prices.",
        "budget": "Limit what model calls may cost.",
        "payments": "Allow an agent to pay within limits, and verify AP2 mandates.",
    },
    "Run in a sandbox": {
        "job": "Run a command in the sandbox; list, show and replay jobs.",
        "allow": "Let a repository's jobs have the network, variables or paths.",
        "relay": "Queue a fetch or a command, and get its result later.",
        "machine": "Keep sandboxes and VMs that last between commands.",
    },
    "Use the tools": {
        "connect": "Add Ferrum to an MCP client, such as Claude Desktop.",
        "disconnect": "Take Ferrum out of an MCP client.",
        "roots": "Add, list or remove the folders that tools may work in.",
        "bundle": "Write an .mcpb extension for Claude Desktop.",
        "mcp": "Serve tools to an MCP client on standard input and output.",
        "tools": "List the tools.",
        "call": "Call one tool and print its result as JSON.",
    },
    "Serve": {
        "serve": "Serve MCP, REST and gRPC on the network.",
        "token": "Create, list or revoke the tokens that network callers need.",
        "gateway": "Run an HTTP gateway, which can cap an agent's spend or its tools.",
        "proto": "Export the protos, for clients in other languages.",
    },
    "Look after Ferrum": {
        "doctor": "Try the set-up, and say how to mend what fails.",
        "data": "Back up, restore, move, check and prune what Ferrum stores.",
        "daemon": "See or stop the process that holds models and runs.",
        "completion": "Print or install completion for bash, zsh or fish.",
        "uninstall": "Undo the set-up, and say where the data is.",
        "help": "Say what each command does, or explain one.",
    },
}
SUMMARIES = {name: summary for group in GROUPS.values() for name, summary in group.items()}
