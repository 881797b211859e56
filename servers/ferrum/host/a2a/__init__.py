"""A2A 1.0. A task is a workflow of the team server, so it outlives this process.

The SDK is slow to load and few callers want it, so `entrances` loads the rest on first use.
"""

import ferrum.engines.a2a_names  # noqa: F401 (it must come before the SDK)
