"""The persona server: who the user is, and the prompts and skills that they have approved."""
