"""Turns the protos into everything that is derived from them: `python -m codegen`."""
