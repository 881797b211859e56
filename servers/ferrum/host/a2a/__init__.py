"""A2A 1.0. A task is a workflow of the team server, so it outlives this process."""

import ferrum.engines.a2a_names  # noqa: F401 (it must come before the SDK)
