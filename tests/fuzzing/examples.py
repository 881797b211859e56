"""Fields for the RPCs whose rules chance seldom meets. The others of a request are generated."""

_CHAT = {"messages": [{"role": "ROLE_USER", "content": "Hello"}]}
_EXERCISE = {"id": "a", "text": "Fix add", "files": {"calc.py": "a = 1\n"}, "check": "false"}
_MATRIX = {"rows": [{"scores": [0.9, 0.1]}, {"scores": [0.8, 0.9]}], "baseline": [0.1, 0.1]}
_STEPS = [{"key": "a", "title": "A"}, {"key": "b", "title": "B", "after": ["a"]}]
_ADD = "from calc import add\n\n\ndef test_add():\n    assert add(1, 1) == 2\n"

EXAMPLES = {
    "coding.EditFile": {"path": "calc.py", "old_text": "def ", "new_text": "def  "},
    "coding.ListDir": {"path": "notes"},
    "coding.WriteTest": {"path": "tests/test_add.py", "content": _ADD},
    "graph.CreatePlan": {"steps": _STEPS},
    "graph.AmendPlan": {"retitle": [{"key": "b", "title": "C"}]},
    "agent.WorkExercise": {"exercise": _EXERCISE, "terms": {"attempts": 1}},
    "agent.Consult": {"exercise": _EXERCISE, "terms": {"agent_command": "echo a > FERRUM_ANSWER"}},
    "agent.CheckExercises": {"exercises": [_EXERCISE]},
    "inference.Generate": _CHAT,
    "inference.StreamGeneration": _CHAT,
    "inference.CountTokens": _CHAT,
    "inference.Embed": {"model": "openai/a"},
    "persona.SetAsset": {"name": "a", "kind": "KIND_SKILL", "description": "Adds"},
    "metering.SetPrice": {
        "price": {"provider": "openai", "model": "a", "rates": {"input": "1", "output": "2"}}
    },
    "metering.Reserve": {"provider": "openai", "model": "a"},
    "metering.RecordUsage": {"provider": "openai", "model": "a", "input_tokens": 10},
    "review.ReviewCode": {"paths": ["A.java"]},
    "review.ListRules": {"ids": []},
    "evals.ComputeTransfer": _MATRIX,
    "evals.RecordTransfer": {"matrix": _MATRIX},
    "learning.ImportTraces": {"paths": ["trace.jsonl"]},
    "experiments.StartExperiment": {
        "design": "DESIGN_COMPARE",
        "suite": "",
        "exercises": [_EXERCISE | {"id": id, "text": f"Fix {id}"} for id in "abcdef"],
        "a": {"name": "a"},
        "b": {"name": "b", "instructions": "Be brief"},
    },
    "machines.ActOnMachine": {"action": "ACTION_REBOOT"},
    "machines.CopyOut": {"path": "."},
    "team.CallAgent": {"text": "Hello"},
    "markets.ScoreRisk": {"pool": "a"},
    "payments.MakeKey": {"role": "ROLE_MERCHANT", "owner": "shop"},
    "payments.ProposeMandate": {
        "items": [{"any_of": [{"id": "pen", "title": "Pen"}], "quantity": 1}],
        "max_amount": "20",
        "currency": "USD",
    },
}
